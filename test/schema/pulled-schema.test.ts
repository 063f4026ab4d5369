import { createQueue } from "drizzle-jobs";
import { pgTable, text, uuid } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { errorOf } from "../support/queue-checks.js";

test.for([
  ["jobs", pgTable("jobs", { leaseToken: uuid("lease_token") }), /drizzle-kit pull.*jobTables\(/],
  ["jobs", pgTable("jobs", { lease_token: uuid() }), /drizzle-kit pull/],
  ["jobLimits", pgTable("job_limits", { lastKey: text("last_key") }), /drizzle-kit pull/],
  ["jobs", pgTable("jobs", { title: text() }), /prefix/],
  ["jobs", schema.jobAttempts, /`jobs` is not the jobs table but jobAttempts/],
])("the wrong table as %s gets its true cause (%#)", async ([role, table, cause]) => {
  const error = await errorOf(() => createQueue({ ...schema, [role]: table }));
  expect(error).toMatchObject({ code: "MISSING_TABLE", message: expect.stringMatching(cause) });
});
