import type { WorkerOptions } from "drizzle-jobs";
import { eq } from "drizzle-orm";
import type { Db } from "./db.js";
import { chargeCard, queue, sendReceipt } from "./jobs.js";
import { handleRefunds } from "./refunds.js";
import { orders } from "./schema.js";
import { mailer, payments } from "./services.js";

/** The order and its job commit together, or neither does. */
export function placeOrder(db: Db, customer: string, totalCents: number, card = "good") {
  return db.transaction(async (tx) => {
    const [order] = await tx.insert(orders).values({ customer, totalCents }).returning();
    if (!order) throw new Error("The order was not stored");
    await chargeCard.enqueue(tx, { orderId: order.id, card });
    return order;
  });
}

export function shopWorker(db: Db, options?: WorkerOptions) {
  const worker = queue.worker(db, options);

  // A call to another service can repeat, so it carries an idempotency key. The writes in
  // job.complete commit only once.
  worker.handle(chargeCard, async ({ id, payload: { orderId, card }, signal, complete }) => {
    const charge = await payments.charge(card, { signal, idempotencyKey: `job-${id}` });
    return complete(async (tx) => {
      await tx.update(orders).set({ paid: true }).where(eq(orders.id, orderId));
      await sendReceipt.enqueue(tx, { orderId });
      return charge;
    });
  });

  worker.handle(sendReceipt, async ({ id, payload: { orderId }, signal, complete }) => {
    await mailer.send(orderId, { signal, idempotencyKey: `job-${id}` });
    return complete(async (tx) => {
      await tx.update(orders).set({ receiptSent: true }).where(eq(orders.id, orderId));
    });
  });

  handleRefunds(worker);
  return worker;
}
