import { expect, test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";
import { define } from "../../support/refusals.js";

test.for([
  [{ fifoKey: "a\0" }, "fifoKey must be"],
  [{ fifoKey: Number.NaN }, "NaN"],
  [{ fifoKey: {} }, "type object"],
  [{ fifoKey: "a", blockOnFailure: "yes" }, "blockOnFailure"],
  [{ blockOnFailure: true }, "blockOnFailure needs a fifoKey"],
])("enqueue refuses %j", async ([options, text]) => {
  expect((await refusalOf((db) => define().enqueue(db, null, options))).message).toContain(text);
});
