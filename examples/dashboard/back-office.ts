// More jobs for the shop, so that every part of the dashboard has something to show.
import { setTimeout as delay } from "node:timers/promises";
import { PermanentError } from "drizzle-jobs";
import { z } from "zod";
import type { Db } from "../shop/db.js";
import { queue } from "../shop/jobs.js";
import { shopWorker } from "../shop/shop.js";

const order = z.object({ orderId: z.number() });
const link = ({ orderId }: { orderId: number }) => ({ orderId });

export const shipOrder = queue.define("ship-order", {
  payload: order.extend({ warehouse: z.string() }),
  result: z.object({ tracking: z.string() }),
  link,
  backoff: "20s",
  maxAttempts: 4,
});
export const notifyPartner = queue.define("notify-partner", {
  payload: order.extend({ partner: z.string() }),
  link,
  backoff: "45s",
  maxAttempts: 3,
});
export const askForReview = queue.define("ask-for-review", { payload: order, link });
export const sendNewsletter = queue.define<{ reader: number }>("send-newsletter", {
  limit: { rate: { max: 2, per: "1s" } },
});
export const countStock = queue.define<string[]>("count-stock");
export const countShelf = queue.define<string>("count-shelf", { limit: { concurrency: 2 } });
export const syncStock = queue.define("sync-stock", { schedule: "*/20 * * * * *" });
export const salesReport = queue.define("sales-report", {
  payload: z.object({ region: z.string() }),
  schedule: [
    { key: "europe", cron: "0 6 * * *", timeZone: "Europe/Berlin", payload: { region: "EU" } },
    { key: "america", cron: "0 6 * * 1", timeZone: "America/New_York", payload: { region: "US" } },
  ],
});

export function backOfficeWorker(db: Db) {
  const work = (ms: number) => delay(ms * (0.5 + Math.random()));

  return shopWorker(db, { concurrency: 20, logger: false })
    .handle(shipOrder, async ({ payload: { orderId }, step, progress }) => {
      await step("pick", async () => {
        await work(1_500);
        return { shelf: `B-${orderId % 40}` };
      });
      await progress({ done: 1, of: 2 });
      const tracking = await step("print-label", async () => {
        await work(1_500);
        if (Math.random() > 0.1) return `TRK${1_000_000 + orderId}`;
        throw new Error("The carrier did not answer", { cause: new Error("read ECONNRESET") });
      });
      await progress({ done: 2, of: 2 });
      return { tracking };
    })
    .handle(notifyPartner, async ({ payload: { orderId } }) => {
      await work(600);
      if (Math.random() < 0.02) throw new PermanentError(`The partner has no order ${orderId}`);
      if (Math.random() < 0.08) throw new Error("The webhook answered 503 Service Unavailable");
    })
    .handle(askForReview, () => work(100))
    .handle(sendNewsletter, () => work(200))
    .handle(countStock, async ({ payload: shelves, sleep, callMany }) => {
      await sleep("close-the-doors", "2s");
      await callMany("shelves", countShelf, shelves);
    })
    .handle(countShelf, async ({ payload: shelf }) => {
      await work(3_000);
      if (shelf === "B-2") throw new PermanentError(`The scanner on shelf ${shelf} is offline`);
    })
    .handle(syncStock, () => work(4_000))
    .handle(salesReport, () => work(8_000));
}
