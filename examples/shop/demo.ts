// npm run demo

import { setTimeout as delay } from "node:timers/promises";
import { and, eq, gte, isNull, sql } from "drizzle-orm";
import { openDatabase } from "./demo-db.js";
import { chargeCard } from "./jobs.js";
import { approveRefund, requestRefund } from "./refunds.js";
import { jobAttempts, jobs, orders } from "./schema.js";
import { payments } from "./services.js";
import { placeOrder, shopWorker } from "./shop.js";
import { printTable } from "./table.js";

const url = process.env.DATABASE_URL;
const { db, close } = await openDatabase(url);
console.log(`The shop is open, on ${url ? "PostgreSQL" : "PGlite"}.\n`);

const worker = shopWorker(db, { pollInterval: "100ms", logger: false });
await worker.drain(); // whatever an earlier checkout left

const first = await placeOrder(db, "Ada", 4200);
await chargeCard.claim(db, { lease: "200ms" });
console.log("Ada orders. A worker claims her payment, and vanishes.");

await placeOrder(db, "Ben", 1850, "flaky");
console.log("Ben orders with a flaky card.");

await db
  .transaction(async (tx) => {
    await placeOrder(tx, "Cleo", 9900);
    throw new Error("out of stock");
  })
  .catch(({ message }) =>
    console.log(`Cleo's order rolls back (${message}), and its job with it.`),
  );

const last = await placeOrder(db, "Dev", 700);
console.log("Dev orders.\n");

await worker
  .on("retrying", ({ id, retryIn }) => console.log(`Job ${id} failed: retry in ${retryIn} ms.`))
  .on("recovered", ({ id }) => console.log(`Job ${id} lost its worker and will run again.`))
  .on("error", ({ error }) => console.error(error))
  .start();

const fromThisRun = gte(jobs.orderId, first.id);
async function allDone() {
  while (await db.$count(jobs, and(fromThisRun, isNull(jobs.finishedAt)))) await delay(50);
}
await allDone();

const parked = new Promise((resolve) => worker.on("parked", resolve));
await requestRefund(db, last.id);
await parked;
console.log("\nDev wants a refund. Its job waits for an approval, and holds no slot.");
await approveRefund(db, last.id, "Eve");
console.log("Eve approves it.");
await allDone();

payments.closedCards.add(first.id);
await requestRefund(db, first.id);
await approveRefund(db, first.id, "Eve");
await allDone();
console.log(
  "Ada's refund is approved too, but her card is closed. Her order is marked as paid again.",
);
await worker.stop();

console.log("\nOrders, joined with their jobs and errors:\n");
printTable(
  await db
    .select({
      order: orders.id,
      customer: orders.customer,
      paid: orders.paid,
      job: jobs.id,
      name: jobs.name,
      status: jobs.status,
      attempts: jobs.attempt,
      error: sql<string | null>`split_part(${jobAttempts.error} ->> 'message', ':', 1)`,
    })
    .from(orders)
    .innerJoin(jobs, eq(jobs.orderId, orders.id))
    .leftJoin(jobAttempts, eq(jobAttempts.jobId, jobs.id))
    .where(fromThisRun)
    .orderBy(orders.id, jobs.id),
);
await close();
