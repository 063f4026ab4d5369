import { randomBytes } from "node:crypto";
import { describe, expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { gate, nextEvents } from "../../support/events.js";
import { setClock } from "../../support/internals.js";
import { allFinished } from "../../support/jobs.js";
import { allAttempts, range, statuses } from "../../support/queue-checks.js";
import { count, untilCount } from "../../support/rows.js";
import { holdingFirst, openBatches, watchingKey } from "./support.js";

const NO_POLLS = { pollInterval: "1h" } as const;

describe("wait", () => {
  test("a full batch goes at once, the rest waits, and drain does not", async () => {
    const { db, add, batcher, sizes } = await openBatches();
    const worker = batcher(undefined, { size: 5, wait: "1h" }, NO_POLLS);
    await worker.start();
    for (const n of range(12)) await add([n]);
    await untilCount(db, "status = 'completed'", 10);
    expect(await count(db, "status = 'pending' and attempt = 0")).toBe(2);
    await worker.drain();
    expect(sizes()).toEqual([5, 5, 2]);
  });

  test.for([
    ["notifications", NO_POLLS],
    ["polls", { listen: false, pollInterval: 50 }],
  ])("with only %s, a batch goes when the wait is over", async ([, settings]) => {
    const { db, add, batcher, sizes } = await openBatches();
    await batcher(undefined, { wait: 200 }, settings).start();
    await add(range(3));
    await allFinished(db);
    expect(sizes()).toEqual([3]);
    expect(await count(db, "finished_at >= run_at + interval '200ms'")).toBe(3);
  });

  test("it counts from the oldest job, so a trickle does not put it off", async () => {
    const { db, queue, add, batcher, seen } = await openBatches();
    const move = setClock(queue, "2040-01-01T12:00Z");
    const { by, sawAll } = watchingKey();
    await batcher(undefined, { wait: "1h", by }, { pollInterval: 20 }).start();
    for (const n of range(3)) {
      move(`2040-01-01T12:${n}9Z`);
      await add([n]);
      await sawAll(n + 1);
    }
    move("2040-01-01T13:10Z");
    await allFinished(db);
    expect(seen).toEqual([range(3)]);
  });

  test("a pause holds jobs whose wait is over, until the resume", async () => {
    const { db, job, add, batcher, seen } = await openBatches();
    await job.pause(db);
    await add(range(3), () => ({ runAt: new Date(0) }));
    const worker = batcher(undefined, { wait: "1h" }, NO_POLLS);
    await worker.start();
    await worker.drain();
    expect(seen).toEqual([]);
    await job.resume(db);
    await allFinished(db);
    expect(seen).toEqual([range(3)]);
  });

  test("a worker whose jobs are waiting sends few queries", async () => {
    const { db, queue, job, add, worker } = await openBatches();
    await add(range(3));
    let queries = 0;
    db.$client.on?.("acquire", () => queries++);
    const later = queue.define("later");
    const waiting = worker(NO_POLLS).handleBatch(job, () => {}, { wait: "1h" });
    await later.enqueue(db, null, { delay: 500 });
    await Promise.all([nextEvents(waiting, "completed"), waiting.handle(later, () => {}).start()]);
    expect(queries).toBeLessThan(60);
  });
});

describe("by", () => {
  test.for([7, 600])("a batch has the jobs of one of %i keys, in their order", async (keys) => {
    const { add, batcher, seen } = await openBatches();
    await add(range(1_400));
    await batcher(undefined, { size: 20, by: (n) => n % keys }).drain();
    for (const batch of seen) expect(batch).toEqual(batch.map((_, at) => batch[0] + at * keys));
    expect(seen.flat().sort((a, b) => a - b)).toEqual(range(1_400));
    expect(seen[0]).toHaveLength(Math.min(20, Math.ceil(1_000 / keys)));
  });

  test("a full key does not wait behind keys that are not", async () => {
    const { db, add, batcher, seen } = await openBatches();
    await add(["a1", "b1", "c1", "c2"]);
    await batcher(undefined, { size: 2, wait: "1h", by: (text) => text[0] }).start();
    await untilCount(db, "status = 'completed'", 2);
    expect(seen).toEqual([["c1", "c2"]]);
  });

  test("with more keys than it can look through, it does not wait", async () => {
    const { db, add, batcher } = await openBatches();
    await add(range(1_005));
    await batcher(undefined, { size: 2, wait: "1h", by: (n) => n }).start();
    await untilCount(db, "status = 'pending'", 999);
  });

  test("a job with no key fails its attempt alone", async () => {
    const { db, add, batcher, seen } = await openBatches();
    await add([{ key: "a" }, null, {}, { key: "a" }]);
    await batcher(undefined, { by: (payload) => payload.key }).drain();
    expect(seen).toEqual([[{ key: "a" }, { key: "a" }]]);
    expect(await statuses(db)).toEqual(["completed", "pending", "pending", "completed"]);
    expect(await allAttempts(db)).toMatchObject([
      { error: { name: "TypeError" } },
      { error: { message: expect.stringContaining("what `by` returns") } },
    ]);
  });

  test.for([
    ["a debounce", (job, db) => job.enqueue(db, "b0", { uniqueKey: "k", debounce: 0 })],
    ["an update", (_, db) => db.update(jobs).set({ payload: "b0" })],
  ])("a job that gets a new key from %s joins no batch of its old one", async ([, change]) => {
    const { db, job, add, batcher, seen } = await openBatches();
    const looked = gate();
    const by = (text) => {
      looked.open();
      return text[0];
    };
    await job.enqueue(db, "a0", { uniqueKey: "k", debounce: 0 });
    const worker = batcher(undefined, { size: 3, wait: "1h", by });
    await Promise.all([looked.opened, worker.start()]);
    await change(job, db);
    await add(["a1", "a2"]);
    await worker.drain();
    expect(seen.toSorted()).toEqual([["a1", "a2"], ["b0"]]);
    expect(await count(db, "status = 'completed' and attempt = 1")).toBe(3);
  });
});

describe("limits", () => {
  test("each batch takes one slot, up to the name's concurrency", async () => {
    const { db, add, batcher, sizes } = await openBatches();
    await add(range(20));
    const { handler, proceed } = holdingFirst();
    const worker = batcher(handler, { size: 4, concurrency: 2 });
    await Promise.all([nextEvents(worker, "started", 8), worker.start()]);
    expect([worker.health().running, await count(db, "status = 'processing'")]).toEqual([2, 8]);
    proceed();
    await allFinished(db);
    expect(sizes()).toEqual([4, 4, 4, 4, 4]);
  });

  test("a concurrency limit counts jobs", async () => {
    const { db, add, batcher, sizes } = await openBatches({ limit: { concurrency: 50 } });
    await add(range(200));
    const running = [];
    await batcher(async () => running.push(await count(db, "status = 'processing'"))).drain();
    expect([sizes()[0], Math.max(...running)]).toEqual([50, 50]);
    expect(await count(db, "status = 'completed'")).toBe(200);
  });

  test("a rate counts jobs, and wakes a worker that also waits", async () => {
    const { db, add, batcher, sizes } = await openBatches({
      limit: { rate: { max: 4, per: 100 } },
    });
    await add(range(10));
    await batcher(undefined, { wait: 50 }, NO_POLLS).start();
    await allFinished(db);
    expect(Math.max(...sizes())).toBe(4);
  });

  test("a keyLimit bounds each key's part of a batch that waited", async () => {
    const keyLimit = { key: (n) => n % 3, concurrency: 2 };
    const { db, add, batcher, seen } = await openBatches({ keyLimit });
    await add(range(30));
    await batcher(undefined, { wait: 50 }, NO_POLLS).start();
    await allFinished(db);
    expect(seen[0].toSorted()).toEqual(range(6));
    for (const batch of seen)
      for (const key of range(3)) expect(batch.filter((n) => n % 3 === key).length).toBeLessThan(3);
  });
});

describe("large payloads", () => {
  const MIB = 2 ** 20;
  const KINDS = {
    random: () => randomBytes(0.375 * MIB).toString("base64"),
    compressible: () => "x".repeat(MIB / 2),
  };

  test.for([
    ["random", undefined],
    ["compressible", undefined],
    ["compressible", () => "one"],
  ])("%s ones make batches of 8 MiB, and few are held (by: %o)", async ([kind, by]) => {
    const { db, add, batcher, sizes } = await openBatches();
    await add(Array(70).fill(KINDS[kind]()));
    const held = [];
    const note = async () => held.push(await count(db, "status = 'processing'"));
    await batcher(note, { size: 1_000, concurrency: 1, by }).drain();
    expect(sizes()).toEqual([15, 15, 15, 15, 10]);
    expect(Math.max(...held)).toBeLessThanOrEqual(45);
  });

  test("payloads that a debounce enlarges while they wait count at their new size", async () => {
    const { db, job, batcher, sizes } = await openBatches();
    const debounce = (tx, payloads) =>
      job.enqueueMany(tx, payloads, (_, uniqueKey) => ({ uniqueKey, debounce: 0 }));
    const { by, sawAll } = watchingKey();
    await debounce(db, range(20));
    const worker = batcher(undefined, { wait: "1h", by });
    await Promise.all([sawAll(20), worker.start()]);
    await debounce(db, Array(20).fill(KINDS.compressible()));
    await worker.drain();
    expect(sizes()).toEqual([15, 5]);
  });
});
