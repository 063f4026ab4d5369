// Credits each job's order in batches. It can hang in the transaction, or die on one payload.
import { createQueue } from "drizzle-jobs";
import { inArray, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../examples/shop/schema.js";
import { input, tell, told } from "../../../support/child.js";

const { orders } = schema;
const db = drizzle(input.url);
const queue = createQueue(schema);
const job = queue.define<number>("job", { maxAttempts: 1, maxLostWorkers: 3 });

await queue
  .worker(db, { logger: false, concurrency: 1 })
  .handleBatch(job, (batch) =>
    batch.complete(async (tx) => {
      const ids = batch.jobs.map(({ id }) => id);
      const totalCents = sql`${orders.totalCents} + 1`;
      await tx.update(orders).set({ totalCents }).where(inArray(orders.id, ids));
      await tell("written", { ids });
      if (input.hang) await told("go");
      if (ids.includes(input.killer)) process.kill(process.pid, "SIGKILL");
    }),
  )
  .drain();
await db.$client.end();
