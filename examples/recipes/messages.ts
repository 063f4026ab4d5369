// A job waits for its order to be packed. The message commits with the sender's transaction.
import { eq } from "drizzle-orm";
import { z } from "zod";
import { jobs, orders } from "../shop/schema.js";
import { close, db, queue } from "./setup.js";

const packed = queue.message("packed", z.object({ by: z.string() }));
const ship = queue.define<number>("ship", { link: (orderId) => ({ orderId }) });

const worker = queue.worker(db).handle(ship, async (job) => {
  const { data } = await job.receive("packing", packed);
  console.log(`Shipping order ${job.payload}, packed by ${data.by}`);
});

await db.insert(orders).values({ customer: "Ada", totalCents: 4200 });
await ship.enqueue(db, 1);
await worker.drain();

await db
  .transaction(async (tx) => {
    await packed.send(tx, eq(jobs.orderId, 1), { by: "Ben" });
    tx.rollback();
  })
  .catch(() => console.log("Ben's transaction rolls back"));
await worker.drain();

console.log(`Jobs reached: ${await packed.send(db, eq(jobs.orderId, 1), { by: "Cleo" })}`);
await worker.drain();
await close();

// Prints:
// Ben's transaction rolls back
// Jobs reached: 1
// Shipping order 1, packed by Cleo
