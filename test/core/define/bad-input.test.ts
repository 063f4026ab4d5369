import { expect, test } from "vitest";
import { errorOf } from "../../support/queue-checks.js";

import { type Case, expectInvalid, newQueue } from "../../support/refusals.js";

test.for(["", " padded", "two\nlines", "nul\0", "\ud800", "x".repeat(201), 7, undefined])(
  "define refuses bad name %#",
  async (name) => {
    expect((await errorOf(() => newQueue().define(name as never))).code).toBe("INVALID_NAME");
  },
);

test("a name is defined once", async () => {
  const queue = newQueue();
  queue.define("receipt");
  expect((await errorOf(() => queue.define("receipt"))).message).toMatch(/already .* "receipt"/);
});

test.for<Case>([
  [{ retries: 3 }, /unknown option "retries".*maxAttempts/],
  [{ maxAttempts: 0 }, /maxAttempts must be a whole number from 1/],
  [{ maxAttempts: 1 / 0 }, /maxAttempts .* got Infinity/],
  [{ maxLostWorkers: 2 }, /maxLostWorkers must be 1, or at least 3/],
  [{ timeout: 0 }, /timeout must be a duration from 1ms/],
  [{ timeout: "30d" }, /timeout must be a duration from 1ms to 24d/],
  [{ backoff: { type: "exponential" } }, /backoff must be milliseconds/],
  [{ priority: "high" }, /priority .* got "high"/],
  [{ retention: true }, /retention must be milliseconds/],
  [{ retention: { done: "1d" } }, /retention: unknown option "done"/],
  [{ retention: { failed: -1 } }, /retention\.failed/],
  [{ payload: { orderId: "number" } }, /payload must be a Standard Schema/],
  [{ result: true }, /result must be a Standard Schema/],
  [{ link: { orderId: 1 } }, /link must be a function/],
  [() => {}, /options must be an object, but got a function/],
])("define refuses %o", async ([options, message]) => {
  expectInvalid(await errorOf(() => newQueue().define("receipt", options as never)), message);
});
