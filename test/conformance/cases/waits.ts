import { expect, test } from "vitest";
import { z } from "zod";
import type { Cases } from "../suite.js";

// Drivers write text, JSON and arrays in their own ways, and these names travel in all three.
const ODD = `it's "a", {b\\c} 🧾`;

const statusesOf = (rows) => rows.map(({ status }) => status);

export default ((setup, open) => {
  test("a sleep parks its job until its time", async () => {
    const { db, queue, worker, rows } = await open();
    const job = queue.define("sleeper");
    const until = new Date("2100-01-02T03:04:05.678Z");
    await job.enqueue(db);
    await worker()
      .handle(job, async ({ sleep }) => {
        await sleep("past", new Date(0));
        await sleep(ODD, until);
      })
      .drain();
    expect(await rows()).toMatchObject([{ status: "pending", attempt: 0, runAt: until }]);
  });

  test("a message finds its job by the app's column, and commits with its sender", async () => {
    const { db, queue, worker, orm, schema, rows } = await open();
    const note = queue.message("note", z.string());
    const job = queue.define("listener", {
      payload: z.number(),
      result: z.unknown(),
      link: (orderId) => ({ orderId }),
    });
    await db.insert(schema.orders).values([{ id: 1 }, { id: 2 }]);
    const [, { id }] = await job.enqueueMany(db, [1, 2]);
    const listener = worker().handle(job, ({ receive }) => receive(ODD, note, { timeout: "1h" }));
    await listener.drain();

    const send = (on, data) => note.send(on, orm.eq(schema.jobs.orderId, 2), data);
    if (setup.transactions) {
      const undone = db.transaction((tx) => send(tx, "undone").then(() => tx.rollback()));
      await expect(undone).rejects.toThrow("Rollback");
    }
    const sent = setup.transactions ? db.transaction((tx) => send(tx, "123")) : send(db, "123");
    expect(await sent).toBe(1);
    await listener.drain();
    expect(statusesOf(await rows())).toEqual(["pending", "completed"]);
    expect(await job.waitFor(db, id)).toEqual({ name: "note", data: "123" });
    expect(await send(db, "late")).toBe(0);
  });

  if (!setup.transactions) return;

  test("call and callMany give what became of the children", async () => {
    const { db, queue, worker } = await open({ max: 1 });
    const echo = queue.define("echo", { payload: z.string(), result: z.string(), maxAttempts: 1 });
    const caller = queue.define("caller", { result: z.unknown() });
    const { id } = await caller.enqueue(db);
    await worker()
      .handle(echo, ({ payload }) => payload || Promise.reject(new Error(ODD)))
      .handle(caller, async ({ call, callMany }) => [
        await call(ODD, echo, "123"),
        await call("fails", echo, "").catch(({ code, cause }) => [code, cause.message]),
        await callMany("many", echo, [ODD, ""]),
      ])
      .drain();

    expect(await caller.waitFor(db, id)).toMatchObject([
      "123",
      ["JOB_FAILED", ODD],
      [
        { id: id + 3, status: "completed", result: ODD },
        { id: id + 4, status: "failed", error: { message: ODD } },
      ],
    ]);
  });

  test("a caller's cancel and retry spread to its children", async () => {
    const { db, queue, worker, rows } = await open();
    const [caller, child] = [queue.define("caller"), queue.define("child")];
    const { id } = await caller.enqueue(db);
    const callers = worker().handle(caller, ({ callMany }) => callMany(ODD, child, [1, 2]));
    await callers.drain();

    expect(await db.transaction((tx) => queue.cancel(tx, id))).toBe(1);
    expect(statusesOf(await rows())).toEqual(Array(3).fill("cancelled"));
    expect(await db.transaction((tx) => queue.retry(tx, id))).toBe(1);
    for (const job of await child.claim(db, { limit: 2 })) await queue.complete(db, job);
    await callers.drain();
    expect(statusesOf(await rows())).toEqual(Array(3).fill("completed"));
  });
}) satisfies Cases;
