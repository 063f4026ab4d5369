import { createQueue } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { expect, test } from "vitest";
import * as schema from "../examples/shop/schema.js";
import { timeSpan } from "../src/cli/input/arguments.js";
import { duration } from "../src/options.js";
import { allAttempts, allJobs, errorOf, refusalOf } from "./support/queue-checks.js";
import { openShop } from "./support/shop.js";

const MINUTE = 60_000;
const define = (options = {}) => createQueue(schema).define("sync", options);

test.for([
  ["1h30m", 90],
  ["1h 30m", 90],
  ["1 day, 2 hours and 5 minutes", 26 * 60 + 5],
  ["1m30s", 1.5],
  [".5h", 30],
  ["6 MIN", 6],
  ["0", 0],
])("%s is %d minutes, in code and on the command line", ([text, minutes]) => {
  expect([duration("delay", text), timeSpan(text)]).toEqual([minutes * MINUTE, minutes * MINUTE]);
});

test.for([
  ["6M", /minutes as "min", and months as days/],
  ["1y6m", /months as days/],
  ["1m 15d", /months as days/],
  ["1 month", /months as days, such as "30d"/],
  ["3mo", /months as days/],
  ["1h 1h", /a unit/],
  ["1h-30m", /a unit/],
  ["1h30", /a unit/],
  ["1,500ms", /a unit/],
  ["PT5S", /a unit/],
])("%s is refused, in code and on the command line", async ([text, message]) => {
  expect((await errorOf(() => define({ retention: text }))).message).toMatch(message);
  expect(() => timeSpan(text)).toThrow(message);
});

test("a point in time is no duration", async () => {
  const delay = Date.now() + 5_000;
  const error = await refusalOf((db) => define().enqueue(db, null, { delay }));
  expect(error.message).toMatch(/delay .* timestamp.*runAt/);
  expect((await errorOf(() => define({ backoff: delay }))).message).toContain("timestamp");
  // As from a target in seconds, or one that is null.
  const past = await refusalOf((db) => define().enqueue(db, null, { delay: -Date.now() }));
  expect(past.message).toContain("delay must be");
});

test.for([7, 1_000, 3_600, 86_400, 2_592_000])(
  "a bare %d, which is a count, days or seconds, deletes no history",
  async (age) => {
    for (const retention of [age, { failed: age }]) {
      expect((await errorOf(() => define({ retention }))).message).toMatch(/not a count.* a unit/);
    }
    const prune = (db) => createAdmin(createQueue(schema), db).prune({ olderThan: age });
    expect((await refusalOf(prune)).message).toContain("not a count");
  },
);

test.for([0, 60_000, 7 * 86_400_000, "500ms"])("a retention of %s is taken", (retention) => {
  expect(define({ retention }).name).toBe("sync");
});

test.for([1, 60, 3_600, 86_400])("a rate per %d, which is seconds, is refused", async (per) => {
  const error = await errorOf(() => define({ limit: { rate: { max: 5, per } } }));
  expect(error.message).toContain(`"${per}s"`);
});

test("a wait until a time that has just passed is no wait", async () => {
  const { db, queue, worker } = await openShop();
  const remind = queue.define("remind", { backoff: () => -3 });
  await remind.enqueue(db, null, { delay: -3 });
  const runs = [(job) => job.snooze(-3), () => Promise.reject(new Error("busy")), () => {}];
  await worker()
    .handle(remind, (job) => runs.shift()(job))
    .drain();
  expect(await allJobs(db)).toMatchObject([{ status: "completed" }]);
  expect(await allAttempts(db)).toMatchObject([{ error: { message: "busy" } }]);
});
