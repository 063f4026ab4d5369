// A refund waits up to a week for someone on the staff to approve it. It is a saga: if the money
// cannot be paid back, a compensation marks the order as paid again.
import type { Worker } from "drizzle-jobs";
import { and, eq } from "drizzle-orm";
import type { Db, Tx } from "./db.js";
import { payBack, refund, refundApproved } from "./jobs.js";
import { jobs, orders } from "./schema.js";
import { mailer, payments } from "./services.js";

/** A second request returns the refund that is already under way. */
export function requestRefund(db: Db, orderId: number) {
  return refund.enqueue(db, { orderId }, { uniqueKey: orderId });
}

/** Returns false if the order has no refund under way. */
export async function approveRefund(db: Db, orderId: number, by: string) {
  const ofOrder = and(eq(jobs.name, refund.name), eq(jobs.orderId, orderId));
  return (await refundApproved.send(db, ofOrder, { by })) > 0;
}

export function handleRefunds(worker: Worker<Tx>) {
  worker.handle(refund, async (job) => {
    const { id, payload, signal } = job;
    await job.step("ask", () =>
      mailer.send(payload.orderId, { signal, idempotencyKey: `job-${id}` }),
    );
    const approval = await job.receive("approval", refundApproved, { timeout: "7d" });
    if (!approval) return { approvedBy: null, refunded: false };

    const approvedBy = approval.data.by;
    const setPaid = (paid: boolean) => async (tx: Tx) => {
      await tx.update(orders).set({ paid }).where(eq(orders.id, payload.orderId));
    };
    await job.step("mark-unpaid", setPaid(false), { transaction: true });
    try {
      await job.call("pay", payBack, payload);
    } catch {
      // This step makes the failure final, so no later run or retry of the refund pays after all.
      await job.step("mark-paid-again", setPaid(true), { transaction: true });
      return { approvedBy, refunded: false };
    }
    return { approvedBy, refunded: true };
  });

  // The payment is a separate job, so that it has its own attempts.
  worker.handle(payBack, ({ id, payload, signal }) =>
    payments.refund(payload.orderId, { signal, idempotencyKey: `job-${id}` }),
  );
}
