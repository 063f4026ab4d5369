import { eq, isNotNull, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { jobs } from "../../../../examples/shop/schema.js";
import { registryOf } from "../../../../src/core/define/registry.js";
import { reviewAll } from "../../../../src/core/review/backlog.js";
import { aborted, gate } from "../../../support/events.js";
import { prune } from "../../../support/internals.js";
import { allFinished } from "../../../support/jobs.js";
import { allJobs, range, statuses } from "../../../support/queue-checks.js";
import { postgresTest } from "../../../support/shop.js";
import { begin as openTransaction, someoneWaitsForLock } from "../../../support/transactions.js";
import { holdCommits } from "../commits.js";
import { doubling, openFlow } from "../support.js";

describe("a cancel", () => {
  test("passes through a child that has completed, and leaves other families alone", async () => {
    const { db, queue, t, flow, worker } = await openFlow();
    const [middle, leaf] = [queue.define("middle"), queue.define("leaf")];
    const running = worker()
      .handle(middle, (job) => Promise.race([job.call("a", leaf), job.sleep("b", "1m")]))
      .handle(flow, (job) => job.call("a", middle).then(() => job.sleep("b", "1d")));
    for (const _ of range(2)) {
      await flow.enqueue(db);
      await running.drain();
    }
    await t.advance("1m", running);
    expect(await queue.cancel(db, 1)).toBe(1);
    expect(await statuses(db)).toEqual([
      "cancelled",
      "completed",
      "cancelled",
      "pending",
      "completed",
      "pending",
    ]);
  });

  test("aborts a child that is running", async () => {
    const { db, queue, begin } = await openFlow();
    const slow = queue.define("slow");
    const { id, worker } = await begin((job) => job.call("a", slow));
    const started = gate<AbortSignal>();
    worker.handle(slow, async ({ signal }) => {
      started.open(signal);
      await aborted(signal);
    });
    await worker.start();
    const signal = await started.opened;
    await queue.cancel(db, id);
    expect(await aborted(signal)).toMatchObject({ code: "CANCELLED" });
  });

  postgresTest.for(["the job's own", "its child's"])(
    "reaches %s children, which commit while it waits for the row",
    async (whose) => {
      const { db, url, queue, flow, worker } = await openFlow();
      const [middle, leaf] = [queue.define("middle"), queue.define("leaf")];
      const { id } = await (whose === "its child's" ? flow : middle).enqueue(db);
      await worker()
        .handle(flow, (job) => job.call("a", middle))
        .drain();
      const release = await holdCommits(db, url);
      await worker()
        .handle(middle, (job) => job.callMany("a", leaf, [1, 2]))
        .start();
      await someoneWaitsForLock(db);

      const cancelling = queue.cancel(db, id);
      await someoneWaitsForLock(db, 2);
      await release();
      expect(await cancelling).toBe(1);
      expect(await statuses(db)).toEqual(Array(whose === "its child's" ? 4 : 3).fill("cancelled"));
    },
  );
});

describe("a retry", () => {
  test("runs the failed and cancelled children again, and no others", async () => {
    const { db, queue, flow, double, worker, row } = await openFlow();
    const ran: number[] = [];
    let mended = false;
    const { id } = await flow.enqueue(db, null, { uniqueKey: "u", fifoKey: "f", maxAttempts: 1 });
    const running = worker().handle(flow, async (job) => {
      const children = await job.callMany("all", double, [1, -2, 3], { fifoKey: "k" });
      if (children.some(({ error }) => error)) throw new Error("Not all");
      return children.map(({ result }) => result);
    });
    await running.drain();
    await queue.cancel(db, id + 3);
    running.handle(double, (job) => ran.push(job.payload) && (mended ? 0 : doubling(job)));
    await running.drain();
    expect(await statuses(db)).toEqual(["failed", "completed", "failed", "cancelled"]);

    mended = true;
    expect(await queue.retry(db, id)).toBe(1);
    await running.drain();
    expect(ran).toEqual([1, -2, -2, 3]);
    expect((await row(id)).result).toEqual([2, 0, 0]);
  });

  test("that matches a caller and its child counts both, and leaves neither parked", async () => {
    const { db, queue, begin } = await openFlow();
    const leaf = queue.define("leaf");
    const { id } = await begin((job) => job.call("a", leaf));
    expect(await queue.cancel(db, sql`true`)).toBe(2);
    expect(await queue.retry(db, sql`true`)).toBe(2);
    expect(await allJobs(db)).toMatchObject([
      { id, status: "pending", djParked: null },
      { status: "pending" },
    ]);
  });

  test("leaves the children alone if the caller cannot have its uniqueKey back", async () => {
    const { db, queue, flow, begin, double } = await openFlow();
    const { id } = await begin((job) => job.call("a", double, -1), { uniqueKey: "u" });
    await flow.enqueue(db, null, { uniqueKey: "u" });
    expect(await queue.retry(db, id)).toBe(0);
    expect(await statuses(db)).toEqual(["failed", "failed", "pending"]);
  });
});

test("retention keeps a child until its caller has completed or is gone", async () => {
  const { db, queue, t, flow, double, worker } = await openFlow();
  const { tables } = registryOf("test", queue).settings;
  const pruned = () => prune(db, tables, [{ name: "double", status: "completed", keep: 0 }]);
  const running = worker()
    .handle(double, doubling)
    .handle(flow, (job) => job.callMany("a", double, [1]).then(() => job.sleep("b", "1d")));
  const [, cancelled] = await flow.enqueueMany(db, [null, null]);
  await running.drain();
  await queue.cancel(db, cancelled.id);
  expect(await pruned()).toBe(0);
  await t.advance("1d", running);
  expect(await pruned()).toBe(1);
  await db.delete(jobs).where(eq(jobs.id, cancelled.id));
  expect(await pruned()).toBe(1);
});

test("the sweep wakes the callers of children that were deleted or finished by hand", async () => {
  const { db, flow, double, worker } = await openFlow();
  const running = worker().handle(flow, (job) =>
    job.call("a", double, 1).catch(({ code }) => code),
  );
  await flow.enqueueMany(db, range(4));
  await running.drain();
  await db.delete(jobs).where(eq(jobs.djCaller, 1));
  await db.update(jobs).set({ status: "completed", result: 7 }).where(eq(jobs.djCaller, 2));
  await db.update(jobs).set({ status: "failed" }).where(eq(jobs.djCaller, 3));
  await running.drain();
  const callers = (await allJobs(db)).slice(0, 4);
  expect(callers.map(({ result }) => result)).toEqual(["CANCELLED", 7, "JOB_FAILED", null]);
});

describe("the review of a finished child", () => {
  /** A parked caller of two children, both of which an own loop holds. */
  async function openCall() {
    const shop = await openFlow();
    const { db, queue, begin } = shop;
    const leaf = queue.define("leaf");
    const caller = await begin((job) => job.callMany("a", leaf, [1, 2]));
    const { tables } = registryOf("test", queue).settings;
    const review = async () => expect(await reviewAll(db, tables)).toEqual([]);
    const isParked = async () => (await caller.state()).djParked !== null;
    return { ...shop, ...caller, review, isParked, held: await leaf.claim(db, { limit: 2 }) };
  }

  postgresTest("wakes the caller when the last of two open transactions commits", async () => {
    const { db, url, queue, held, review, isParked } = await openCall();
    const slow = await openTransaction(url);
    await queue.complete(slow.tx, held[0]);
    await queue.complete(db, held[1]);
    await review();
    expect(await isParked()).toBe(true);
    await slow.commit();
    await review();
    expect(await isParked()).toBe(false);
  });

  postgresTest("keeps its mark while the app has the caller's row, and does not wait", async () => {
    const { db, url, queue, id, worker, held, review, isParked } = await openCall();
    const app = await openTransaction(url);
    await app.tx.update(jobs).set({ priority: 0 }).where(eq(jobs.id, id));
    for (const job of held) await queue.complete(db, job);
    await review();
    expect(await db.$count(jobs, isNotNull(jobs.toReview))).toBe(2);
    await app.commit();
    await review();
    expect(await isParked()).toBe(false);
    await worker.drain();
    await allFinished(db);
  });

  test("does not wake a caller that has gone on to wait for another call", async () => {
    const { db, queue, t, flow, worker } = await openFlow();
    const [early, late] = [queue.define("early"), queue.define("late")];
    let runs = 0;
    const running = worker().handle(flow, async (job) => {
      runs++;
      await Promise.race([job.call("early", early), job.sleep("limit", "1m")]);
      await job.call("late", late);
    });
    await flow.enqueue(db);
    await running.drain();
    await t.advance("1m", running);
    const before = runs;
    await running.handle(early, () => {}).drain();
    expect(runs).toBe(before);
    expect(await statuses(db)).toEqual(["pending", "completed", "pending"]);
  });
});
