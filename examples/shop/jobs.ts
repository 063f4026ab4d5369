// Both the checkout and the worker import this file. It holds no handler code.
import { createQueue } from "drizzle-jobs";
import { z } from "zod";
import * as schema from "./schema.js";

export const queue = createQueue(schema);

export const chargeCard = queue.define("charge-card", {
  payload: z.object({ orderId: z.number(), card: z.string() }),
  result: z.object({ chargeId: z.string() }),
  link: ({ orderId }) => ({ orderId }),
  maxAttempts: 5,
  backoff: (attempt) => attempt * 100,
});

export const sendReceipt = queue.define("send-receipt", {
  payload: z.object({ orderId: z.number() }),
  link: ({ orderId }) => ({ orderId }),
});

export const refund = queue.define("refund", {
  payload: z.object({ orderId: z.number() }),
  result: z.object({ approvedBy: z.string().nullable(), refunded: z.boolean() }),
  link: ({ orderId }) => ({ orderId }),
});

export const refundApproved = queue.message("refund-approved", z.object({ by: z.string() }));

export const payBack = queue.define("pay-back", {
  payload: z.object({ orderId: z.number() }),
  link: ({ orderId }) => ({ orderId }),
  maxAttempts: 5,
});
