// Runs a job of three steps, and stops for a word from its parent where `input.stopAt` says.
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import * as schema from "../../../../../examples/shop/schema.js";
import { input, tell, told } from "../../../../support/child.js";

const queue = createQueue(schema);
const worker = queue.worker(drizzle(input.url), { logger: false });

async function pass(place: string) {
  const go = place === input.stopAt && told("go");
  await tell("at", { place });
  await go;
}

worker.handle(queue.define("onboard"), async (job) => {
  const customer = await job.step("name", async () => {
    await pass("in the plain step");
    return `Customer of attempt ${job.attempt}`;
  });
  const orderId = await job.step(
    "order",
    async (tx) => {
      const [order] = await tx
        .insert(schema.orders)
        .values({ customer, totalCents: 1 })
        .returning();
      await pass("in the transaction");
      return order?.id;
    },
    { transaction: true },
  );
  await pass("after the steps");
  await tell("finished", { orderId });
});

await worker.drain();
await tell("drained");
