import { expect, test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";
import { define } from "../../support/refusals.js";

test.for([
  [(db) => define().waitFor(db, { id: 1 }), "the id"],
  [(db) => define().waitFor(db, 1, { timeout: "never" }), "timeout"],
])("a call is refused with: $1", async ([call, text]) => {
  expect((await refusalOf(call)).message).toContain(text);
});
