import type { Parent } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expectTypeOf } from "vitest";
import { z } from "zod";
import { db } from "../../examples/shop/db.js";
import { chargeCard, queue, sendReceipt } from "../../examples/shop/jobs.js";
import { type jobs, orders } from "../../examples/shop/schema.js";

const payload = z.object({ tenant: z.string(), at: z.iso.datetime().transform(Date.parse) });
const right = { tenant: "a", at: "2030-01-01T00:00:00Z" };
const cron = "@daily";

// A schedule's payload is the schema's input.
queue.define("bare", { schedule: cron });
const digest = queue.define("digest", { payload, schedule: [{ key: 1, cron, payload: right }] });
digest.schedule(db, "a", { cron, payload: right, catchUp: "all" });
// @ts-expect-error a bare expression has no payload
queue.define("a", { payload, schedule: cron });
// @ts-expect-error the schema's output
queue.define("b", { payload, schedule: { cron, payload: { tenant: "a", at: 1 } } });
// @ts-expect-error a wrong payload, by a type alone
queue.define<{ tenant: string }>("c", { schedule: { cron, payload: { tenant: 1 } } });
// @ts-expect-error no payload
digest.schedule(db, "a", { cron });
// @ts-expect-error not a policy
digest.schedule(db, "a", { cron, payload: right, catchUp: "some" });

// A limit's key is made from what the handler gets.
queue.define("limited", {
  payload,
  keyLimit: {
    concurrency: 1,
    key(given) {
      expectTypeOf(given).toEqualTypeOf<{ tenant: string; at: number }>();
      return given.tenant;
    },
  },
});
queue.define<{ at: Date }>("by-day", {
  keyLimit: { concurrency: 1, key: ({ at }) => at.slice(0, 10) },
});
// @ts-expect-error not in the payload
queue.define("d", { payload, keyLimit: { concurrency: 1, key: (given) => given.user } });
// @ts-expect-error not a key
queue.define("e", { payload, keyLimit: { concurrency: 1, key: (given) => given } });

// Dependencies are ids.
const parent = await chargeCard.enqueue(db, { orderId: 1, card: "" });
sendReceipt.enqueue(db, { orderId: 1 }, { dependsOn: [parent.id], fifoKey: 1 });
// @ts-expect-error not an id
sendReceipt.enqueue(db, { orderId: 1 }, { dependsOn: [parent] });
expectTypeOf<typeof jobs.$inferSelect.dependsOn>().toEqualTypeOf<number[] | null>();

// A result is read back as its schema's output, and a step's value as JSON.
const stamp = queue.define("stamp", { result: z.iso.datetime().transform(Date.parse) });
expectTypeOf(await stamp.waitFor(db, 1)).toBeNumber();
expectTypeOf(await chargeCard.waitFor(db, 1)).toEqualTypeOf<{ chargeId: string }>();

queue.worker(db).handle(sendReceipt, async (job) => {
  expectTypeOf(await job.parents(stamp)).toEqualTypeOf<Parent<number>[]>();
  expectTypeOf(await job.parents()).toEqualTypeOf<Parent<unknown>[]>();
  expectTypeOf(await job.step("a", async () => ({ at: new Date() }))).toEqualTypeOf<{
    at: string;
  }>();
  expectTypeOf(await job.step("b", () => {})).toBeVoid();

  const order = await job.step("c", (tx) => tx.query.orders.findFirst(), { transaction: true });
  expectTypeOf(order?.paid).toEqualTypeOf<boolean | undefined>();
  // @ts-expect-error there is a tx only with { transaction: true }
  await job.step("d", (tx) => tx.query.orders.findFirst());
});

// The rows of enqueueFrom's query are checked as payloads and links are.
const id = { orderId: orders.id };
const email = { orderId: orders.customer };
sendReceipt.enqueueFrom(
  db,
  db.select({ payload: id, link: id, uniqueKey: orders.id }).from(orders),
);
sendReceipt.enqueueFrom(db, db.select({ payload: sql<{ orderId: number }>`'{}'` }).from(orders));
// @ts-expect-error a wrong payload
sendReceipt.enqueueFrom(db, db.select({ payload: email }).from(orders));
// @ts-expect-error no payload
sendReceipt.enqueueFrom(db, db.select(id).from(orders));
// @ts-expect-error a wrong link
sendReceipt.enqueueFrom(db, db.select({ payload: id, link: email }).from(orders));
// @ts-expect-error a misspelt link
sendReceipt.enqueueFrom(db, db.select({ payload: id, link: { order: orders.id } }).from(orders));
