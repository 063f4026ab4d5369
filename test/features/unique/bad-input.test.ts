import { expect, test } from "vitest";
import { refusalOf } from "../../support/queue-checks.js";
import { define } from "../../support/refusals.js";

test.for([
  [{ uniqueKey: "" }, "uniqueKey must be"],
  [{ uniqueKey: null }, "uniqueKey must be"],
  [{ uniqueKey: "k".repeat(501) }, "501 characters"],
  [{ debounce: "1s" }, "debounce needs a uniqueKey"],
  [{ throttle: "1s" }, "throttle needs a uniqueKey"],
  [{ uniqueKey: "a", throttle: 0 }, "throttle"],
  [{ uniqueKey: "a", debounce: "soon" }, "soon"],
  [{ uniqueKey: "a", debounce: 1, throttle: 1 }, "debounce or throttle"],
  [{ uniqueKey: "a", debounce: 1, delay: 1 }, "debounce or delay"],
  [{ uniqueKey: "a", debounce: 1, runAt: new Date(0) }, "debounce or runAt"],
  [{ uniqueKey: "a", debounce: 1, dependsOn: [1] }, "debounce or dependsOn"],
])("enqueue refuses %j", async ([options, text]) => {
  expect((await refusalOf((db) => define().enqueue(db, null, options))).message).toContain(text);
});
