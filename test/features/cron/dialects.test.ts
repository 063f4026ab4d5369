import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { setClock } from "../../support/internals.js";
import { errorOf, refusalOf, statuses } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

const define = (options = {}) => createQueue(schema).define("report", options);

test.for([
  ["BST", "Europe/London"],
  ["est", "America/New_York"],
  ["PDT", "America/Los_Angeles"],
  ["IST", "Asia/Kolkata"],
  ["CEST", "Europe/Berlin"],
  ["NPT", "Europe/Berlin"],
])("the time zone %s is refused, with %s to try", async ([timeZone, name]) => {
  const error = await errorOf(() => define({ schedule: { cron: "@daily", timeZone } }));
  expect(error.code).toBe("INVALID_SCHEDULE");
  expect(error.message).toMatch(new RegExp(`abbreviation.*"${name}"`));
});

test.for(["UTC", "gmt", "Egypt", "US/Eastern"])("the time zone %s is taken", (timeZone) => {
  expect(define({ schedule: { cron: "@daily", timeZone } }).name).toBe("report");
});

test.for([
  ["0 12 * * ? *", 'Write "0 12 * * *"'],
  ["cron(0/15 8-17 ? * MON-FRI *)", 'Write "0/15 8-17 * * MON-FRI"'],
  ["0 12 ? * 2-6 *", 'Write "0 12 * * MON-FRI"'],
  ["0 12 * * ? 2040", 'Write "0 0 12 * * * 2040"'],
  ["0 0 12 ? * 2", '"0 0 12 * * MON"'],
  ["0 15 10 ? * 6#3 *", '"0 15 10 * * FRI#3 *"'],
  ["? 12 * * *", "only a day"],
  ["H/15 * * * *", 'Write "*/15 * * * *"'],
  ["H H(2-5) H * THU", 'Write "0 2 1 * THU"'],
  ["rate(5 minutes)", 'Write "*/5 * * * *"'],
  ["rate(1 day)", 'Write "0 0 * * *"'],
  ["@every 30s", 'Write "*/30 * * * * *"'],
  ["every 2 hours", 'Write "0 */2 * * *"'],
  ["@every 1h30m", "divides"],
  ["daily", 'Write "@daily"'],
  ["CRON_TZ=Asia/Tokyo 0 6 * * *", 'cron: "0 6 * * *", timeZone: "Asia/Tokyo"'],
])("%s is refused with our spelling", async ([cron, advice]) => {
  const error = await refusalOf((db) => define().schedule(db, "a", { cron }));
  expect(error.code).toBe("INVALID_SCHEDULE");
  expect(error.message).toContain(advice);
});

test("steps from a start, and a question mark that can mean one thing, are taken", async () => {
  const { db, queue } = await openShop();
  setClock(queue, "2040-01-01T00:06:00Z"); // a Sunday
  const report = queue.define("report");
  const expected = {
    "0/15 * * * *": "2040-01-01T00:15",
    "5/20 * * * *": "2040-01-01T00:25",
    "0 0 2/10 * *": "2040-01-02T00:00",
    "0 0 1 FEB/3 *": "2040-02-01T00:00",
    "0 0/30 1,3/6 * * ?": "2040-01-01T01:00",
    "0 0 12 ? * THU": "2040-01-05T12:00",
    "0 12 ? * 1": "2040-01-02T12:00",
  };
  for (const cron of Object.keys(expected)) await report.schedule(db, cron, { cron });
  const rows = await db.select().from(schema.jobSchedules);
  const ticks = rows.map(({ key, nextTickAt }) => [key, nextTickAt.toJSON().slice(0, 16)]);
  expect(Object.fromEntries(ticks)).toEqual(expected);
});

test("a stored schedule that would now be refused keeps running", async () => {
  const { db, queue, worker } = await openShop();
  await db.execute(sql`
    insert into job_schedules (name, key, cron, time_zone, catch_up, payload, next_tick_at)
    values ('report', 'old', '0 0 12 ? * 2', 'EST', 'latest', 'null', now())`);
  await worker()
    .handle(queue.define("report"), () => {})
    .drain();
  expect(await statuses(db)).toEqual(["completed"]);
});
