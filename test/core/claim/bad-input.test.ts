import { test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";

import { type Case, expectInvalid, newQueue } from "../../support/refusals.js";

test.for<Case>([
  [{ limit: 0 }, /limit must be a whole number from 1/],
  [{ lease: "30" }, /lease must be/],
  [{ batch: 5 }, /unknown option "batch"/],
])("claim refuses %o", async ([options, message]) => {
  const { claim } = newQueue().define("receipt");
  expectInvalid(await refusalOf((db) => claim(db, options as never)), message);
});

test("complete, fail and extend refuse what did not come from claim", async () => {
  const queue = newQueue();
  queue.define("receipt");
  for (const job of [1, undefined, { id: 1, name: "receipt" }] as never[]) {
    expectInvalid(await refusalOf((db) => queue.complete(db, job)), /claim\(\)/);
    expectInvalid(await refusalOf((db) => queue.fail(db, job, "no")), /claim\(\)/);
    expectInvalid(await refusalOf((db) => queue.extend(db, job)), /claim\(\)/);
  }
});
