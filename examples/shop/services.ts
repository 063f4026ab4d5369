// Stand-ins for a payment provider and a mail server.
import { setTimeout as delay } from "node:timers/promises";
import { PermanentError } from "drizzle-jobs";

interface CallOptions {
  signal: AbortSignal;
  idempotencyKey: string;
}

const triedKeys = new Set<string>();

export const payments = {
  /** The orders whose card was closed after the payment, so that a refund to it fails. */
  closedCards: new Set<number>(),

  /** The card "flaky" fails on its first try. */
  async charge(card: string, { signal, idempotencyKey }: CallOptions) {
    await delay(20, undefined, { signal });
    const firstTry = !triedKeys.has(idempotencyKey);
    triedKeys.add(idempotencyKey);
    if (card === "flaky" && firstTry) throw new Error("The payment gateway timed out");
    return { chargeId: `ch_${idempotencyKey}` };
  },

  async refund(orderId: number, { signal }: CallOptions) {
    await delay(20, undefined, { signal });
    if (payments.closedCards.has(orderId)) throw new PermanentError("The card has been closed");
  },
};

export const mailer = {
  async send(_orderId: number, { signal }: CallOptions) {
    await delay(20, undefined, { signal });
  },
};
