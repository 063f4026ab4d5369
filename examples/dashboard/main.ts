// npm run demo:dashboard: the dashboard over a busy shop, on a Postgres inside this process.
import { once } from "node:events";
import { createServer } from "node:http";
import type { AddressInfo } from "node:net";
import { setTimeout as delay } from "node:timers/promises";
import { createDashboard, toNodeHandler } from "drizzle-jobs/dashboard";
import { openDatabase } from "../shop/demo-db.js";
import { queue, refund } from "../shop/jobs.js";
import { placeOrder } from "../shop/shop.js";
import {
  askForReview,
  backOfficeWorker,
  countStock,
  notifyPartner,
  sendNewsletter,
  shipOrder,
} from "./back-office.js";
import { inventHistory } from "./history.js";
import { handleReturns, takeBack } from "./returns.js";

console.log("Stocking the shop…");
const { db, close } = await openDatabase();
await inventHistory(db);
await sendNewsletter.pause(db);
await sendNewsletter.enqueueMany(
  db,
  Array.from({ length: 240 }, (_, reader) => ({ reader })),
);
await countStock.enqueue(
  db,
  Array.from({ length: 400 }, (_, shelf) => `B-${shelf}`),
);
await refund.enqueue(db, { orderId: 42 });
await takeBack.enqueue(db, { orderId: 42 });
const worker = backOfficeWorker(db);
handleReturns(worker);
await worker.start();

const dashboard = createDashboard(queue, db, {
  // Another site could point its own host name at this machine (DNS rebinding), so check the name too.
  authorize: (request) => ["localhost", "127.0.0.1"].includes(new URL(request.url).hostname),
});
const server = createServer(toNodeHandler(dashboard));
await once(server.listen(Number(process.env.PORT ?? 4747), "127.0.0.1"), "listening");
const { port } = server.address() as AddressInfo;
console.log(`The dashboard is at http://127.0.0.1:${port}. Ctrl-C stops it.`);

let open = true;
for (const signal of ["SIGINT", "SIGTERM"]) process.once(signal, () => (open = false));
while (open) {
  const card = Math.random() < 0.1 ? "flaky" : "good";
  const { id: orderId } = await placeOrder(db, "Walk-in customer", 2_500, card);
  const shipping = await shipOrder.enqueue(db, { orderId, warehouse: "Leeds" });
  const dependsOn = [shipping.id];
  await notifyPartner.enqueue(db, { orderId, partner: "northwind" }, { dependsOn });
  await askForReview.enqueue(db, { orderId }, { delay: "3d" });
  await delay(500 + 2_000 * Math.random());
}

server.close();
server.closeAllConnections();
await worker.stop({ grace: 0 });
await close();
