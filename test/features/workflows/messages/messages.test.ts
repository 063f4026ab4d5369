import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { jobMessages, jobs } from "../../../../examples/shop/schema.js";
import { eventually, gate, nextEvents } from "../../../support/events.js";
import { launch } from "../../../support/processes.js";
import {
  errorOf,
  expireLeases,
  inboxOf,
  placeOrder,
  range,
  stepsOf,
} from "../../../support/queue-checks.js";
import { postgresTest } from "../../../support/shop.js";
import { begin as openTransaction, someoneWaitsForLock } from "../../../support/transactions.js";
import { openFlow } from "../support.js";

test("send counts the unfinished jobs that the app's own column picks", async () => {
  const { db, queue, note } = await openFlow();
  const ship = queue.define("ship", { payload: z.number(), link: (orderId) => ({ orderId }) });
  const [mine, other] = [await placeOrder(db), await placeOrder(db)];
  const [cancelled] = await ship.enqueueMany(db, [mine, mine, mine, other], { fifoKey: "line" });
  await queue.cancel(db, cancelled.id);

  expect(await note.send(db, eq(jobs.orderId, mine), "hello")).toBe(2);
  expect(await note.send(db, cancelled.id, "late")).toBe(0);
  expect(await db.$count(jobMessages)).toBe(2);
});

test("each message arrives once and in order, whenever it was sent", async () => {
  const { db, t, flow, worker, note, row } = await openFlow();
  const working = worker().handle(flow, async (job) => {
    await job.step("send", () => note.send(db, job.id, "running"));
    const got: string[] = [];
    for (const n of range(4)) {
      got.push((await job.receive(n, note)).data);
      if (n === 2 && job.attempt === 1) throw new Error("Not yet");
    }
    return [...got, (await job.receive("more", note, { timeout: 0 })) ?? null];
  });
  const { id } = await flow.enqueue(db);
  await note.send(db, id, "before");
  await working.drain();
  await note.send(db, id, "parked");
  await working.drain();

  const { runAt, failures } = await row(id);
  expect(failures).toBe(1);
  await note.send(db, id, "backoff");
  expect((await row(id)).runAt).toEqual(runAt);
  await t.advance("1m", working);
  expect((await row(id)).result).toEqual(["before", "running", "parked", "backoff", null]);
});

test("a list gives the first that matches, and other messages stay and wake nothing", async () => {
  const { db, queue, begin, note } = await openFlow();
  const [yes, no] = [queue.message("yes"), queue.message("no", z.coerce.date())];
  let runs = 0;
  const { id, worker, state } = await begin(async (job) => {
    runs++;
    const first = await job.receive("verdict", [yes, no]);
    return [first.name, first.data instanceof Date, (await job.receive("note", note)).data];
  });
  await note.send(db, id, "kept");
  await worker.drain();
  expect(runs).toBe(1);

  await no.send(db, id, new Date());
  await yes.send(db, id);
  await worker.drain();
  expect((await state()).result).toEqual(["no", true, "kept"]);
  expect(await inboxOf(db, id)).toMatchObject([{ name: "yes" }]);
});

test("a timeout goes by when the message was sent, and not by when a worker comes", async () => {
  const { db, t, flow, note } = await openFlow();
  const handler = async (job) => [
    (await job.receive("first", note, { timeout: "1h" }))?.data ?? "none",
    (await job.receive("second", note, { timeout: 0 }))?.data ?? "none",
  ];
  const [early, late] = [await t.run(flow, handler), await t.run(flow, handler)];
  await note.send(db, early.id, "early");
  await t.advance("2h");
  await note.send(db, late.id, "late");
  expect((await early.again()).result).toEqual(["early", "none"]);
  expect((await late.again()).result).toEqual(["none", "late"]);
});

test.each([
  ["1,000 messages", 999, 4, "last"],
  ["4 MiB", 1, 4_190_000, "x".repeat(5_000)],
])(
  "at %s, send reaches no job and leaves the transaction usable",
  async (_, count, bytes, last) => {
    const { db, flow, note } = await openFlow();
    const [full, roomy] = await flow.enqueueMany(db, [null, null]);
    await db
      .insert(jobMessages)
      .values(range(count).map(() => ({ jobId: full.id, name: "other", data: 0, bytes })));

    await db.transaction(async (tx) => {
      expect(await note.send(tx, full.id, last)).toBe(1);
      const error = await errorOf(() => note.send(tx, eq(jobs.name, "flow"), "too much"));
      expect(error.code).toBe("INBOX_FULL");
      expect(error.message).toContain(`job ${full.id} `);
      await note.send(tx, roomy.id, "after");
    });
    expect(await inboxOf(db, roomy.id)).toMatchObject([{ data: "after" }]);
  },
);

describe("a send in an open transaction", () => {
  /** A started worker whose handler stops between storing its receive and waiting for it. */
  async function aboutToPark() {
    const shop = await openFlow();
    const go = gate();
    const parking = gate();
    const logQuery = (text) => text.includes("(run_at, dj_parked, dj_options) =") && parking.open();
    const logged = drizzle(shop.db.$client, { logger: { logQuery } });
    const worker = shop.worker({ pollInterval: "1h" }, logged).handle(shop.flow, async (job) => {
      const answer = job.receive("answer", shop.note);
      await go.opened;
      return (await answer).data;
    });
    const [parked, completed] = [nextEvents(worker, "parked"), nextEvents(worker, "completed")];
    const { id } = await shop.flow.enqueue(shop.db);
    await worker.start();
    await eventually(async () => expect(await stepsOf(shop.db, id)).toHaveProperty("answer"));
    return { ...shop, id, worker, go, parking, parked, completed };
  }

  postgresTest.each(["commit", "rollback"])("that the park runs into: %s", async (end) => {
    const { url, db, note, id, row, worker, go, parking, parked, completed } = await aboutToPark();
    const sender = await openTransaction(url);
    await note.send(sender.tx, id, "raced");
    go.open();
    // The worker's one look at the inbox has found nothing by then.
    await parking.opened;
    await sender[end]();
    await parked;
    if (end === "rollback") await note.send(db, id, "next");
    await completed;
    await worker.stop();
    const result = end === "commit" ? "raced" : "next";
    expect(await row(id)).toMatchObject({ result, attempt: 1 });
    expect(await inboxOf(db, id)).toEqual([]);
  });

  postgresTest("that began while the job was running wakes it once it has parked", async () => {
    const { url, db, note, id, row, go, parked, completed } = await aboutToPark();
    const [lock, sender] = [await openTransaction(url), await openTransaction(url)];
    // The send has its snapshot, in which the job is running, and is held up before it locks the row.
    await lock.tx.execute(sql`select pg_advisory_xact_lock(1)`);
    const heldUp = sql`id = ${id} and pg_advisory_xact_lock(1)::text = ''`;
    const sent = note.send(sender.tx, heldUp, "raced");
    await someoneWaitsForLock(db);
    go.open();
    await parked;
    await lock.commit();
    expect(await sent).toBe(1);
    await sender.commit();
    await completed;
    expect(await row(id)).toMatchObject({ result: "raced" });
    expect(await inboxOf(db, id)).toEqual([]);
  });

  postgresTest("is not lost when the job takes an earlier message meanwhile", async () => {
    const { url, db, flow, worker, note, row } = await openFlow();
    const sender = await openTransaction(url);
    const asked = gate();
    const working = worker().handle(flow, async (job) => {
      const first = job.receive("first", note);
      await eventually(async () => expect(await stepsOf(db, job.id)).toHaveProperty("first"));
      await job.step("barrier", () => {});
      if (!sent) sent = await note.send(sender.tx, job.id, "two");
      asked.open();
      return [(await first).data, (await job.receive("second", note)).data];
    });
    let sent = 0;
    const { id } = await flow.enqueue(db);
    await note.send(db, id, "one");
    const drained = working.drain();
    await asked.opened;
    await sender.commit();
    await drained;
    expect(await row(id)).toMatchObject({ result: ["one", "two"] });
    expect(await inboxOf(db, id)).toEqual([]);
  });
});

postgresTest("a worker killed after a receive neither loses nor doubles the message", async () => {
  const { url, db, flow, worker, note, row } = await openFlow();
  const { id } = await flow.enqueue(db);
  for (const text of ["one", "two"]) await note.send(db, id, text);
  const child = launch(new URL("programs/receiver.ts", import.meta.url), { url });
  expect(await child.message("received")).toMatchObject({ data: "one" });
  await child.kill();
  await expireLeases(db);

  const heir = worker().handle(flow, async (job) => [
    (await job.receive("first", note)).data,
    (await job.receive("second", note)).data,
  ]);
  await eventually(async () => {
    await heir.drain();
    expect(await row(id)).toMatchObject({ result: ["one", "two"] });
    expect(await inboxOf(db, id)).toEqual([]);
  });
});

postgresTest("a job goes on receiving while some sender's transaction is always open", async () => {
  const { url, db, flow, worker, note } = await openFlow();
  const got = new Set<string>();
  const working = worker().handle(flow, async (job) => {
    for (let n = 0; ; n++) got.add((await job.receive(n, note)).data);
  });
  const parked = nextEvents(working, "parked");
  const { id } = await flow.enqueue(db);
  await working.start();
  await parked;
  await working.stop();
  await note.send(db, id, "0");

  let open = await openTransaction(url);
  await note.send(open.tx, id, "1");
  await working.start();
  for (const n of [2, 3, 4, 5]) {
    const next = await openTransaction(url);
    await note.send(next.tx, id, `${n}`);
    await open.commit();
    await eventually(() => expect(got).toContain(`${n - 1}`));
    open = next;
  }
  await open.rollback();
  expect([...got]).toEqual(["0", "1", "2", "3", "4"]);
});
