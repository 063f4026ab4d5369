// What a claim reads for a job that has parked before. round-trips.test.ts shows that it is used.
import { expect, test } from "vitest";
import { range } from "../../../support/queue-checks.js";
import { openFlow } from "../support.js";

test("a wait that a retry has forgotten gets its own deadline", async () => {
  const { db, t, queue, begin } = await openFlow();
  const { id, worker, state } = await begin((job) => job.sleep("nap", "1h"));
  await queue.cancel(db, id);
  await queue.retry(db, id, { from: "nap" });
  await t.advance("2h", worker);
  expect((await state()).status).toBe("completed");
});

test.for([
  ["many steps", 40, 1],
  ["a large step", 1, 20_000],
] as const)("a log that has gained %s since the park is read whole", async ([, count, size]) => {
  const { t, begin } = await openFlow();
  let [steps, runs] = [0, 0];
  const { worker, state } = await begin(async (job) => {
    await job.sleep("nap", "1h");
    for (const n of range(count)) await job.step(n, () => ++steps && "x".repeat(size));
    if (++runs === 1) throw new Error("Once more");
  });
  await t.advance("2h", worker);
  expect([(await state()).status, steps, runs]).toEqual(["completed", count, 2]);
});
