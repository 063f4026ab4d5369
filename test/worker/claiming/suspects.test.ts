import { expect, test } from "vitest";
import { isSuspect, leaseAfter, lossesToAvoid } from "../../../src/worker/claiming/suspects.js";

/** Whether a job with these losses may start beside suspects with those. */
function mayStart(losses: number, beside: number[], maxLostWorkers = 5) {
  const running = beside.map((losses) => ({ losses, maxLostWorkers }));
  return losses < (lossesToAvoid(running, maxLostWorkers) ?? Number.POSITIVE_INFINITY);
}

test("one loss makes no suspect, and such a job starts beside any", () => {
  expect([0, 1, 2].map(isSuspect)).toEqual([false, false, true]);
  for (const max of [3, 5, 20]) expect(mayStart(1, [max - 1], max)).toBe(true);
});

test("the jobs that two deploys interrupted run side by side", () => {
  expect(mayStart(2, [2, 2, 2, 2, 2])).toBe(true);
});

test.for([3, 4, 5, 20])("a job's last chance of %i is never shared with a suspect", (max) => {
  expect(mayStart(max - 1, [], max)).toBe(true);
  for (let other = 2; other < max; other++) {
    expect(mayStart(max - 1, [other], max)).toBe(false);
    expect(mayStart(other, [max - 1], max)).toBe(false);
  }
});

test("each loss doubles the lease, up to sixteen times", () => {
  expect([0, 1, 2, 4, 50].map((losses) => leaseAfter(losses, 30))).toEqual([30, 60, 120, 480, 480]);
});
