import { testQueue } from "drizzle-jobs/testing";
import { eq } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { queue, refund } from "../../examples/shop/jobs.js";
import { approveRefund, requestRefund } from "../../examples/shop/refunds.js";
import { orders } from "../../examples/shop/schema.js";
import { payments } from "../../examples/shop/services.js";
import { placeOrder, shopWorker } from "../../examples/shop/shop.js";
import { stepsOf } from "../support/queue-checks.js";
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

  expect(await refund.waitFor(db, id)).toEqual({ approvedBy, refunded: !paid });
  expect(await db.select().from(orders).where(eq(orders.id, order.id))).toMatchObject([{ paid }]);
});

test("a refund that cannot be paid marks the order as paid again", async () => {
  const { db } = await openShop();
  testQueue(queue, db);
  const worker = shopWorker(db, { logger: false });
  const order = await placeOrder(db, "Ben", 4200);
  await worker.drain();
  payments.closedCards.add(order.id);
  onTestFinished(() => payments.closedCards.clear());
  const { id } = await requestRefund(db, order.id);
  await approveRefund(db, order.id, "Ada");
  await worker.drain();

  expect(await refund.waitFor(db, id)).toEqual({ approvedBy: "Ada", refunded: false });
  expect(await db.select().from(orders)).toMatchObject([{ paid: true }]);
  expect(await stepsOf(db, id)).toMatchObject({
    "mark-unpaid": { status: "completed" },
    pay: { status: "failed", kept: true },
  });
});
