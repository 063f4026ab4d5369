import { createQueue } from "drizzle-jobs";
import { expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { refusalOf } from "../../support/queue-checks.js";
import { define } from "../../support/refusals.js";

test.for([
  [{ schedule: 5 }, "a cron expression"],
  [{ schedule: ["@daily", "@hourly"] }, "its own `key`"],
])("a job defined with %j is refused", async ([options, text]) => {
  expect((await refusalOf((db) => define(options).enqueue(db))).message).toContain(text);
});

test.for([
  [{ cron: "61 * * * *" }, '"61 * * * *"'],
  [{ cron: "every day" }, '"every day"'],
  [{ cron: "" }, "not a cron expression"],
  [{ cron: "2040-01-01T09:00:00" }, "not a cron expression"],
  [{ cron: "0 0 30 2 *" }, "no tick to come"],
  [{ cron: undefined }, "cron must be"],
  [{ timeZone: "Mars/Olympus" }, '"Mars/Olympus"'],
  [{ catchUp: "some" }, '"some"'],
  [{ timezone: "UTC" }, '"timezone"'],
  [{ payload: "text" }, "payload"],
])("a schedule with %j is refused, at run time and as a worker starts", async ([given, text]) => {
  const [payload, schedule] = [z.number(), { cron: "@daily", payload: 1, ...given }];
  const atRunTime = await refusalOf((db) => define({ payload }).schedule(db, "a", schedule));
  const inCode = await refusalOf((db) => {
    const queue = createQueue(schema);
    return queue
      .worker(db)
      .handle(queue.define("sync", { payload, schedule }), () => {})
      .start();
  });
  expect(atRunTime.message).toContain(text);
  expect(inCode.message).toContain(text);
});

test.for([
  [
    (db) => define({ schedule: "@daily" }).schedule(db, "default", { cron: "@hourly" }),
    "declared in define()",
  ],
  [(db) => define({ schedule: "@daily" }).unschedule(db, "default"), "declared in define()"],
  [(db) => define().unschedule(db, undefined), "the key must be"],
])("a call is refused with: $1", async ([call, text]) => {
  expect((await refusalOf(call)).message).toContain(text);
});
