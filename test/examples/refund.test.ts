import { testQueue } from "drizzle-jobs/testing";
import { eq } from "drizzle-orm";
import { expect, test } from "vitest";
import { queue, refund } from "../../examples/shop/jobs.js";
import { approveRefund, requestRefund } from "../../examples/shop/refunds.js";
import { orders } from "../../examples/shop/schema.js";
import { placeOrder, shopWorker } from "../../examples/shop/shop.js";
import { openShop } from "../support/shop.js";

test.each([
  { after: "6d", approvedBy: "Ada", paid: false },
  { after: "8d", approvedBy: null, paid: true },
])("a refund that is approved after $after", async ({ after, approvedBy, paid }) => {
  const { db } = await openShop();
  const t = testQueue(queue, db);
  const worker = shopWorker(db);
  const order = await placeOrder(db, "Ben", 4200);
  const { id } = await requestRefund(db, order.id);

  await t.advance(after, worker);
  expect(await approveRefund(db, order.id, "Ada")).toBe(!paid);
  await worker.drain();

  expect(await refund.waitFor(db, id)).toEqual({ approvedBy });
  expect(await db.select().from(orders).where(eq(orders.id, order.id))).toMatchObject([{ paid }]);
});
