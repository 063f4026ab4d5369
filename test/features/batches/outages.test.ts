import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { allFinished } from "../../support/jobs.js";
import { range } from "../../support/queue-checks.js";
import { count, rows, untilCount } from "../../support/rows.js";
import { openBatches, payloadsOf } from "./support.js";

const endBackoffs = (db) =>
  db.execute(sql`update jobs set run_at = now() where status = 'pending'`);

function failWhile(isDown) {
  return (batch) => {
    if (payloadsOf(batch).some(isDown)) throw new Error("connect ECONNREFUSED");
  };
}

test.for([1, 10])(
  "with %i slots, an outage backs off, and batches are full again after it",
  async (concurrency) => {
    const { db, add, batcher, seen, sizes, logs } = await openBatches();
    await add(range(2_000));
    let down = true;
    const worker = batcher(
      failWhile(() => down),
      { size: 500 },
      { concurrency },
    );
    await worker.drain();
    expect(seen.length).toBeLessThan(250);
    expect(await count(db, "status = 'pending' and run_at > now() + '59min'")).toBe(2_000);
    expect(logs.join("\n")).toMatch(/counts as an outage: .*ECONNREFUSED/);
    // Only the jobs that ran alone have spent an attempt.
    expect(await count(db, "failures > 0")).toBe(sizes().filter((size) => size === 1).length);

    seen.length = 0;
    await endBackoffs(db);
    await worker.drain();
    expect(seen.length).toBeLessThan(30);

    [down, seen.length] = [false, 0];
    await endBackoffs(db);
    await worker.drain();
    expect(await count(db, "status = 'completed'")).toBe(2_000);
    expect(sizes()).toEqual([500, 500, 500, 500]);
  },
);

test("jobs that backed off in different calls fall due together", async () => {
  const { db, add, batcher } = await openBatches({
    backoff: () => 3_600_000 * (1 + Math.random()),
  });
  await add(range(1_000));
  await batcher(failWhile(() => true)).drain();
  const [{ spread }] = await rows(
    db,
    "select extract(epoch from max(run_at) - min(run_at))::float8 as spread from jobs where failures = 0",
  );
  expect(spread).toBeLessThan(60);
});

test("one key's outage backs off while the other keys complete", async () => {
  const { db, add, batcher, seen } = await openBatches();
  await add(range(2_000));
  const isOdd = (n) => n % 2 === 1;
  await batcher(failWhile(isOdd), { by: (n) => n % 2 }).drain();
  expect(await count(db, "status = 'completed'")).toBe(1_000);
  expect(seen.length).toBeLessThan(250);
});

test.for([
  ["a long run of bad jobs", (n) => n < 40],
  ["every other job bad", (n) => n % 2 === 0],
  ["one good job among the bad", (n) => n !== 150],
  ["only bad jobs", () => true],
])("with %s, each bad one fails alone and no good one spends an attempt", async ([, isBad]) => {
  const { db, add, batcher, seen } = await openBatches({ maxAttempts: 3, backoff: 20 });
  await add(range(200));
  await batcher(failWhile(isBad)).start();
  await allFinished(db);

  const bad = range(200).filter(isBad);
  expect(await count(db, "status = 'failed' and failures = 3")).toBe(bad.length);
  expect(await count(db, "status = 'completed' and failures = 0")).toBe(200 - bad.length);
  for (const n of bad) expect(seen.findLast((batch) => batch.includes(n))).toEqual([n]);
});

test("a cancel in every large batch does not keep the rest from committing", async () => {
  const { db, queue, add, batcher, sizes } = await openBatches();
  await add(range(64));
  const handler = async (batch) => {
    if (batch.jobs.length > 8) await queue.cancel(db, batch.jobs[0].id);
    await batch.complete(() => {});
  };
  await batcher(handler).start();
  await untilCount(db, "status = 'completed' and failures = 0", 62);
  expect(sizes()).toEqual([64, 63, 8, 8, 8, 8, 8, 8, 8, 6]);
});
