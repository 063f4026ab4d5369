import { expect, test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";
import { define } from "../../support/refusals.js";

const key = () => "a";

test.for([
  [{ limit: {} }, "limit needs a concurrency, a rate or both"],
  [{ limit: 5 }, "limit"],
  [{ limit: { concurrency: 0 } }, "limit.concurrency"],
  [{ limit: { rate: { max: 1.5, per: "1s" } } }, "limit.rate.max"],
  [{ limit: { rate: { max: 1 } } }, "limit.rate.per"],
  [{ limit: { rate: { max: 1, per: 0 } } }, "limit.rate.per"],
  [{ limit: { key, concurrency: 1 } }, '"key"'],
  [{ keyLimit: { concurrency: 1 } }, "keyLimit.key"],
  [{ keyLimit: { key, concurrency: -1 } }, "keyLimit.concurrency"],
  [{ keyLimit: { key: () => undefined } }, 'The keyLimit.key of "sync"'],
])("a job defined with %j is refused", async ([options, text]) => {
  expect((await refusalOf((db) => define(options).enqueue(db))).message).toContain(text);
});
