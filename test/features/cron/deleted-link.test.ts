import { testQueue } from "drizzle-jobs/testing";
import { eq, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { allJobs, placeOrder } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

const { orders, jobSchedules } = schema;

test("the schedule of a deleted row stops with one log line, until it is saved again", async () => {
  const { db, queue, worker, logs } = await openShop();
  const t = testQueue(queue, db);
  const remind = queue.define<number>("remind", { link: (orderId) => ({ orderId }) });
  const reminding = worker().handle(remind, () => {});
  const save = (key, payload) => remind.schedule(db, key, { cron: "@hourly", payload });
  const [gone, kept] = [await placeOrder(db), await placeOrder(db)];
  await save("gone", gone);
  await save("kept", kept);
  await db.delete(orders).where(eq(orders.id, gone));

  await t.advance("3h", reminding);
  expect(logs).toEqual([expect.stringMatching(/"gone" of "remind" made no job, and has stopped/)]);
  expect(await allJobs(db)).toHaveLength(3);
  expect(await db.$count(jobSchedules, sql`next_tick_at is null`)).toBe(1);

  await save("gone", kept);
  await t.advance("1h", reminding);
  expect(await allJobs(db)).toHaveLength(5);
});
