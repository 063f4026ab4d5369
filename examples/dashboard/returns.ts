// This workflow uses every kind of step, so that the trace on a job's page has them all to show.
import { setTimeout as delay } from "node:timers/promises";
import type { Worker } from "drizzle-jobs";
import { z } from "zod";
import type { Tx } from "../shop/db.js";
import { queue } from "../shop/jobs.js";
import { countShelf } from "./back-office.js";

export const takeBack = queue.define("take-back", {
  payload: z.object({ orderId: z.number() }),
  link: ({ orderId }) => ({ orderId }),
});
const inspected = queue.message("inspected", z.object({ orderId: z.number(), ok: z.boolean() }));

export function handleReturns(worker: Worker<Tx>) {
  worker.handle(takeBack, async (job) => {
    const { orderId } = job.payload;
    await job.step("load-order", () => delay(300, { items: 3 }));
    const printLabel = async ({ attempt }: { attempt: number }) => {
      await delay(400);
      if (attempt < 3) throw new Error("The carrier did not answer");
      return `RET${orderId}`;
    };
    await Promise.all([
      job.step("check-fraud", () => delay(900, { score: 0.02 })),
      job.step("print-label", printLabel, { maxAttempts: 4, backoff: "600ms" }),
    ]);
    await job.race("inspection", {
      answered: (job) => job.receive("verdict", inspected, { match: { orderId } }),
      late: (job) => job.sleep("deadline", "7d"),
    });
    await job.callMany("restock", countShelf, ["B-1", "B-2", "B-3"], { priority: 1 });
    await job.stream("write-reply", async function* () {
      for (const word of "Your parcel has arrived, and your money is on its way.".split(" "))
        yield delay(400, `${word} `);
    });
  });
}
