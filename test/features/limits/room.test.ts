import { expect, test } from "vitest";
import { deal, measure } from "../../../src/features/limits/room.js";

const NONE = Number.POSITIVE_INFINITY;

test("the room is the less of what the concurrency and the rate leave", () => {
  const limit = { concurrency: 5, max: 10, per: 1_000 };
  expect(measure(limit, { running: 3, starts: null }, 0).room).toBe(2);
  expect(measure(limit, { running: 0, starts: [[0, 9]] }, 500).room).toBe(1);
});

test("a rate that is used up opens when its oldest start expires", () => {
  const limit = { concurrency: NONE, max: 10, per: 1_000 };
  const used = {
    running: 0,
    starts: [
      [100, 4],
      [600, 6],
    ],
  };
  expect(measure(limit, used, 1_099)).toMatchObject({ room: 0, opensAt: 1_100 });
  expect(measure(limit, used, 1_100)).toEqual({ room: 4, starts: [[600, 6]], opensAt: null });
});

test("a high rate keeps a short record, and no stretch exceeds it", () => {
  const limit = { concurrency: NONE, max: 700, per: 1_000 };
  const times = [];
  let starts = [];
  for (let now = 0; now < 5_000; now++) {
    const found = measure(limit, { running: 0, starts }, now);
    starts = found.room > 0 ? [...found.starts, [now, 1]] : found.starts;
    if (found.room > 0) times.push(now);
    expect(starts.length).toBeLessThan(105);
  }
  expect(times.length).toBeGreaterThan(3_400);
  expect(times.filter((time, place) => times[place + 700] - time < 1_000)).toEqual([]);
});

test("jobs are dealt to keys in turn", () => {
  expect(deal([100, 1, 100], 8)).toEqual([4, 1, 3]);
  expect(deal([2, 0, -1], 8)).toEqual([2, 0, 0]);
  expect(deal([2, 2], -1)).toEqual([0, 0]);
});
