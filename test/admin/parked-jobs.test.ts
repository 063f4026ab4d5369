import { createAdmin } from "drizzle-jobs/admin";
import { expect, test } from "vitest";
import { openFlow } from "../features/workflows/support.js";
import { range, statuses } from "../support/queue-checks.js";

test("the admin says what a parked job waits for", async () => {
  const { db, queue, begin, note } = await openFlow();
  const unhandled = queue.define("unhandled");
  const reasonsOf = async (handler) =>
    (await createAdmin(queue, db).get((await begin(handler)).id)).waitingFor;
  const until = new Date("2100-01-01");

  expect(await reasonsOf((job) => job.sleep("a", until))).toEqual([{ kind: "sleep", until }]);
  expect(await reasonsOf((job) => job.receive("a", note, { timeout: until }))).toEqual([
    { kind: "message", messages: ["note"], until },
  ]);
  expect(
    await reasonsOf((job) => Promise.all([job.call("a", unhandled), job.receive("b", note)])),
  ).toEqual([
    { kind: "children", steps: ["a"] },
    { kind: "message", messages: ["note"], until: null },
  ]);
});

test("a bulk cancel takes children with their caller, and never a batch before it", async () => {
  const { db, queue, begin } = await openFlow();
  const unhandled = queue.define("unhandled");
  const { worker } = await begin((job) => job.callMany("all", unhandled, range(1_001)));
  const plan = await createAdmin(queue, db).plan("cancel", { status: "pending" });

  const batches = [];
  expect([plan.count, await plan.run({ onProgress: (n) => batches.push(n) })]).toEqual([1, 1]);
  await worker.drain();
  expect([batches, new Set(await statuses(db))]).toEqual([[1], new Set(["cancelled"])]);
});
