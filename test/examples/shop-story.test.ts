import { eq } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../examples/shop/schema.js";
import { nextEvents } from "../support/events.js";
import { openShop } from "../support/shop.js";

test("an order's job commits with it, runs after a failure, and joins back to it", async () => {
  const { db, queue, worker } = await openShop();
  const sendReceipt = queue.define("send-receipt", {
    payload: z.object({ orderId: z.number() }),
    link: ({ orderId }) => ({ orderId }),
    backoff: "20ms",
  });
  const mailer = worker().handle(sendReceipt, (job) => {
    if (job.attempt === 1) throw new Error("The mail server is busy");
    return job.complete(async (tx) => {
      await tx.update(orders).set({ receiptSent: true }).where(eq(orders.id, job.payload.orderId));
    });
  });
  const completed = nextEvents(mailer, "completed");
  await mailer.start();

  await db.transaction(async (tx) => {
    const [order] = await tx.insert(orders).values({ customer: "A", totalCents: 1 }).returning();
    await sendReceipt.enqueue(tx, { orderId: order.id });
  });
  await completed;

  expect(await db.select().from(orders).innerJoin(jobs, eq(jobs.orderId, orders.id))).toMatchObject(
    [{ orders: { receiptSent: true }, jobs: { status: "completed", attempt: 2 } }],
  );
  const order = await db.query.orders.findFirst({ with: { jobs: { with: { attempts: true } } } });
  expect(order?.jobs[0].attempts).toMatchObject([
    { attempt: 1, outcome: "threw", error: { message: "The mail server is busy" } },
  ]);
});
