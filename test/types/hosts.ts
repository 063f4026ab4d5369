import { neon } from "@neondatabase/serverless";
import { type AnyDefinition, type HandlerOf, type JobOf, unchecked } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/neon-http";
import pino from "pino";
import { expectTypeOf } from "vitest";
import winston from "winston";
import { z } from "zod";
import { db } from "../../examples/shop/db.js";
import { chargeCard, queue, sendReceipt } from "../../examples/shop/jobs.js";
import { orders } from "../../examples/shop/schema.js";

// A handler in a file of its own
const charge: HandlerOf<typeof chargeCard, typeof db> = (job) =>
  job.complete(async (tx) => {
    expectTypeOf((await tx.query.orders.findFirst())?.paid).toEqualTypeOf<boolean | undefined>();
    return { chargeId: job.payload.card };
  });
function mail(job: JobOf<typeof sendReceipt, typeof db>) {
  expectTypeOf(job.link.orderId).toEqualTypeOf<number | null>();
  return job.complete((tx) => tx.update(orders).set({ receiptSent: true }));
}
queue.worker(db, { logger: pino() }).handle(chargeCard, charge).handle(sendReceipt, mail);
queue.worker(db, { logger: winston.createLogger() });
// @ts-expect-error a wrong result
export const wrong: HandlerOf<typeof chargeCard> = () => ({ chargeId: 1 });

// A list of definitions
const all: AnyDefinition[] = [chargeCard, sendReceipt];
for (const job of all) await job.pause(db);

// A payload with only a type, beside a result
const tally = queue.define("tally", { payload: unchecked<{ at: Date }>(), result: z.number() });
queue.worker(db).handle(tally, ({ payload }) => payload.at.length);
// @ts-expect-error a wrong payload
await tally.enqueue(db, { at: 1 });

// A batch over HTTP
const http = drizzle(neon(""));
const [[order], { rows }] = await http.batch([
  http.insert(orders).values({ customer: "Ada", totalCents: 1 }).returning(),
  sendReceipt.statement(http, { orderId: 1 }, { uniqueKey: 1 }),
]);
expectTypeOf(order?.id).toEqualTypeOf<number | undefined>();
expectTypeOf(rows[0].id).toBeNumber();
// @ts-expect-error a wrong payload
sendReceipt.statement(http, { orderId: "1" });
