import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { openPaced } from "../../support/clocked-shop.js";
import { aborted } from "../../support/events.js";
import { allAttempts, refusalOf, statuses } from "../../support/queue-checks.js";

describe("timeout at enqueue", () => {
  test("holds for each kind of enqueue, in a line, and on every attempt", async () => {
    const { db, queue, worker } = await openPaced();
    const job = queue.define<number>("job", { maxAttempts: 2, backoff: 0 });
    await job.enqueue(db, 1, { timeout: "11ms", uniqueKey: "a", debounce: 0, maxWait: 0 });
    await job.enqueueMany(db, [12, 13], (timeout) => ({ timeout, fifoKey: "line" }));
    const row = db.select({ payload: sql<number>`1` }).from(sql`(select) as one`);
    await job.enqueueFrom(db, row, { timeout: 14 });
    await worker()
      .handle(job, ({ signal }) => aborted(signal))
      .drain();

    const seen = (await allAttempts(db)).map(
      ({ outcome, error }) => `${outcome} ${/\d+/.exec(error.message)}`,
    );
    expect(seen).toEqual([11, 11, 12, 12, 13, 13, 14, 14].map((ms) => `timed_out ${ms}`));
  });

  test("can be longer than the definition's", async () => {
    const { db, queue, worker } = await openPaced();
    const job = queue.define<boolean>("job", { timeout: 10, maxAttempts: 1 });
    await job.enqueueMany(db, [true, false], (long) => (long ? { timeout: "1h" } : undefined));
    await worker()
      .handle(job, ({ payload, signal }) => (payload ? sleep(50) : aborted(signal)))
      .drain();
    expect(await statuses(db)).toEqual(["completed", "failed"]);
  });

  test("the shortest ends a batch, and costs only its own job an attempt", async () => {
    const { db, queue, worker } = await openPaced();
    const job = queue.define<boolean>("job", { maxAttempts: 1 });
    await job.enqueueMany(db, [false, true], (short) => (short ? { timeout: 10 } : undefined));
    const sizes = [];
    await worker()
      .handleBatch(job, async ({ jobs, signal }) => {
        sizes.push(jobs.length);
        if (jobs.some(({ payload }) => payload)) await aborted(signal);
      })
      .drain();
    expect(sizes).toEqual([2, 1, 1]);
    expect(await statuses(db)).toEqual(["completed", "failed"]);
  });

  test.for([0, -1, "25d", "soon", null])("%o is refused before any SQL", async (timeout) => {
    const job = createQueue(schema).define("job");
    const error = await refusalOf((db) => job.enqueue(db, 1, { timeout: timeout as never }));
    expect(error.message).toMatch(/timeout must be/);
  });
});
