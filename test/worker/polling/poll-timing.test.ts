import { expect, test } from "vitest";
import { headIsCostly, nextPollAt } from "../../../src/worker/polling/poll-timing.js";

const IDLE = {
  interval: 1_000,
  polledAt: 0,
  took: 0,
  activeAt: -60_000,
  expectedAt: Number.POSITIVE_INFINITY,
  backlog: false,
};

test("an idle worker polls once an interval, or when a job is to fall due", () => {
  expect(nextPollAt(IDLE)).toBe(1_000);
  expect(nextPollAt({ ...IDLE, expectedAt: 130 })).toBe(130);
});

test("after activity the polls thin out to the interval", () => {
  let polledAt = 0;
  const times = Array.from({ length: 7 }, () => {
    polledAt = nextPollAt({ ...IDLE, activeAt: 0, polledAt });
    return polledAt;
  });
  expect(times).toEqual([5, 20, 80, 320, 1_280, 2_280, 3_280]);
});

test("a worker that is always active still polls, however long its interval", () => {
  for (const backlog of [true, false]) {
    expect(nextPollAt({ ...IDLE, interval: 60_000, activeAt: 249, backlog })).toBe(250);
  }
});

test("slow polls take a tenth of the time, and leave less than a second between them", () => {
  expect(nextPollAt({ ...IDLE, took: 40, expectedAt: 0 })).toBe(400);
  expect(nextPollAt({ ...IDLE, took: 2_000, expectedAt: 0 })).toBe(2_750);
});

test("many names are not mistaken for an old snapshot", () => {
  expect([headIsCostly(3, 1), headIsCostly(3, 100)]).toEqual([true, false]);
});
