import { expect, test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";
import { define } from "../../support/refusals.js";

test.for([
  [{ dependsOn: 1 }, "dependsOn must be an array"],
  [{ dependsOn: [1, undefined] }, "each id in dependsOn"],
  [{ dependsOn: [{ id: 1 }] }, "each id in dependsOn"],
  [{ dependsOn: [1.5] }, "1.5"],
])("enqueue refuses %j", async ([options, text]) => {
  expect((await refusalOf((db) => define().enqueue(db, null, options))).message).toContain(text);
});
