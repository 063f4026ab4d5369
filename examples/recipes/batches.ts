// One insert stores many jobs' orders. The job that cannot be stored fails alone.
import { PermanentError } from "drizzle-jobs";
import { orders } from "../shop/schema.js";
import { close, db, queue } from "./setup.js";

const importOrder = queue.define<{ customer: string; totalCents: number }>("import-order");
await importOrder.enqueueMany(db, [
  { customer: "Ada", totalCents: 4200 },
  { customer: "Grace", totalCents: -1 },
  { customer: "Edsger", totalCents: 900 },
]);

await queue
  .worker(db, { logger: false })
  .on("failed", ({ id, error }) => console.log(`Job ${id} failed: ${(error as Error).message}`))
  .handleBatch(importOrder, (batch) =>
    batch.complete(async (tx) => {
      console.log(`A batch of ${batch.jobs.length}`);
      const rows = [];
      for (const job of batch.jobs) {
        if (job.payload.totalCents >= 0) rows.push(job.payload);
        else job.fail(new PermanentError("The total is negative"));
      }
      if (rows.length > 0) await tx.insert(orders).values(rows);
    }),
  )
  .drain();
console.log(`Orders: ${await db.$count(orders)}`);
await close();

// Prints:
// A batch of 3
// Job 2 failed: The total is negative
// Orders: 2
