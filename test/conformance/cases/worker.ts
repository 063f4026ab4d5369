import { expect, test } from "vitest";
import { aborted, eventually, gate, nextEvents } from "../../support/events.js";
import type { Cases } from "../suite.js";

export default ((setup, open) => {
  test("drain completes, retries, fails, snoozes, recovers and prunes", async () => {
    const { db, queue, worker, library, schema, rows } = await open();
    const job = queue.define("mixed", { backoff: "1h", retention: "1d" });
    await job.enqueue(db, "abandoned");
    await job.claim(db);
    await db.update(schema.jobs).set({ lockedUntil: new Date(0) });
    const old = { name: "mixed", payload: "old", status: "completed", finishedAt: new Date(0) };
    await db.insert(schema.jobs).values(old);
    await job.enqueueMany(db, ["fine", "flaky", "doomed", "early"]);

    await worker()
      .handle(job, ({ payload, snooze }) => {
        if (payload === "flaky") throw new Error("Not now");
        if (payload === "doomed") throw new library.PermanentError("Never");
        return payload === "early" ? snooze("1h") : undefined;
      })
      .drain();

    expect((await rows()).map((row) => [row.payload, row.status, row.attempt])).toEqual([
      ["abandoned", "completed", 2],
      ["fine", "completed", 1],
      ["flaky", "pending", 1],
      ["doomed", "failed", 1],
      ["early", "pending", 0],
    ]);
  });

  test("a polling worker runs a delayed job, and sees it cancelled", async () => {
    const { db, queue, worker } = await open();
    const job = queue.define("polled");
    const signal = gate<AbortSignal>();
    const poller = worker({ listen: false, pollInterval: 20 }).handle(job, (running) => {
      signal.open(running.signal);
      return aborted(running.signal);
    });
    await poller.start();
    const { id } = await job.enqueue(db, null, { delay: 30 });
    const reason = aborted(await signal.opened);
    await queue.cancel(db, id);
    expect(await reason).toMatchObject({ code: "CANCELLED" });
  });

  test("a running job's lease is renewed, and stop hands the job back", async () => {
    const { db, queue, worker, rows } = await open();
    const job = queue.define("long");
    const holder = worker({ lease: 300 }).handle(job, ({ signal }) => aborted(signal));
    const started = nextEvents(holder, "started");
    await job.enqueue(db);
    await holder.start();
    await started;

    const [{ lockedUntil }] = await rows();
    await eventually(async () => expect((await rows())[0].lockedUntil > lockedUntil).toBe(true));
    await holder.stop({ grace: 0 });
    expect(await rows()).toMatchObject([{ status: "pending", attempt: 0 }]);
  });

  test("with replicas, everything goes to the primary", async () => {
    const { db, queue, worker, withReplicas, rows } = await open();
    const replica = new Proxy(
      {},
      {
        get: (_, key) =>
          key === "$cache" ? undefined : expect.unreachable("The replica was used"),
      },
    );
    const split = withReplicas(db, [replica]);
    const job = queue.define("replicated");
    await job.enqueueMany(split, [1, 2]);
    await queue.complete(split, (await job.claim(split))[0]);
    await worker({}, split)
      .handle(job, () => {})
      .drain();
    expect(await rows()).toMatchObject([{ status: "completed" }, { status: "completed" }]);
  });

  if (setup.listens) {
    // A worker that has just started looks for jobs by itself, but only a notification can tell
    // this one of the cancel.
    test("notifications reach the worker", async () => {
      const { db, queue, worker } = await open();
      const job = queue.define("prompt");
      const listener = worker({ listen: true, pollInterval: "1h", lease: "1h" });
      listener.handle(job, ({ signal }) => aborted(signal));
      const [started, cancelled] = ["started", "cancelled"].map((on) => nextEvents(listener, on));
      await listener.start();

      const { id } = await job.enqueue(db);
      await started;
      await queue.cancel(db, id);
      expect(await cancelled).toMatchObject([{ id }]);
    });
  } else {
    test("`listen: true` is refused, with the way out", async () => {
      const { queue, worker } = await open();
      const listener = worker({ listen: true }).handle(queue.define("deaf"), () => {});
      await expect(listener.start()).rejects.toMatchObject({
        code: "UNSUPPORTED",
        message: expect.stringContaining("Leave the option out"),
      });
    });
  }
}) satisfies Cases;
