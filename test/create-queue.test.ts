import { createQueue } from "drizzle-jobs";
import { test } from "vitest";
import * as schema from "../examples/shop/schema.js";
import { errorOf } from "./support/queue-checks.js";

import { type Case, expectInvalid } from "./support/refusals.js";

test.for<Case>([
  [{ maxPayloadBytes: "1mb" }, /maxPayloadBytes must be a whole number .* got "1mb"/],
  [{ notify: "no" }, /notify must be true or false/],
  [{ concurrency: 1 }, /unknown option "concurrency"/],
])("createQueue refuses %o", async ([options, message]) => {
  expectInvalid(await errorOf(() => createQueue(schema, options as never)), message);
});
