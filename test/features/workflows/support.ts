import { createQueue } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { jobRow } from "../../support/jobs.js";
import { openShop } from "../../support/shop.js";

/** A shop with a test clock, a message, and a job whose result is whatever its handler returns. */
export async function openFlow() {
  const shop = await openShop();
  const { db, queue } = shop;
  const flow = queue.define("flow", { result: z.unknown(), backoff: "1s" });
  const double = queue.define("double", {
    payload: z.number(),
    result: z.number(),
    maxAttempts: 1,
  });
  return {
    ...shop,
    t: testQueue(queue, db),
    flow,
    double,
    note: queue.message("note", z.string()),
    row: (id: number) => jobRow(db, id),

    /** The same app after a deploy that gives `flow` this version. */
    queueAt(version: number) {
      const queue = createQueue(schema);
      const flow = queue.define("flow", { version });
      const handle = (handler) => queue.worker(db, { logger: false }).handle(flow, handler);
      return { queue, handle, t: testQueue(queue, db) };
    },

    /** Enqueues one job for this handler, and drains. `double` fails for a negative payload. */
    async begin(handler, options = {}) {
      const worker = shop.worker().handle(flow, handler).handle(double, doubling);
      const { id } = await flow.enqueue(db, null, options);
      await worker.drain();
      return { id, worker, state: () => jobRow(db, id) };
    },
  };
}

export function doubling({ payload }: { payload: number }) {
  if (payload < 0) throw new Error(`No double of ${payload}`);
  return 2 * payload;
}
