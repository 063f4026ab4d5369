import {
  type Batch,
  createQueue,
  type Handler,
  type Job,
  jobTables,
  type Middleware,
  type Queue,
  type Worker,
} from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { createDashboard } from "drizzle-jobs/dashboard";
import { testQueue } from "drizzle-jobs/testing";
import { bigint, integer, text, timestamp } from "drizzle-orm/pg-core";
import { expectTypeOf } from "vitest";
import { z } from "zod";
import { db } from "../../examples/shop/db.js";
import { sendReceipt, queue as shopQueue } from "../../examples/shop/jobs.js";
import { orders } from "../../examples/shop/schema.js";

const tables = jobTables({
  columns: {
    orderId: integer(),
    region: text({ enum: ["eu", "us"] })
      .notNull()
      .default("eu"),
    account: bigint({ mode: "bigint" }),
    dueAt: timestamp(),
  },
});
declare function currentRequest(): { user: string; at: Date } | undefined;
const queue = createQueue(tables, { context: currentRequest });
const ship = queue.define("ship", { payload: z.object({ orderId: z.number() }) });
const worker = queue.worker(db);
const payload = { orderId: 1 };

type Payload = typeof payload;
type Context = { user: string; at: string } | undefined;
type Link = {
  readonly orderId: number | null;
  readonly region: "eu" | "us";
  readonly account: bigint | null;
  readonly dueAt: Date | null;
};

// The job's values, in a handler, a batch, middleware and a test
worker.handle(ship, (job) => {
  expectTypeOf(job.link).toEqualTypeOf<Link>();
  expectTypeOf(job.context).toEqualTypeOf<Context>();
  expectTypeOf(job.maxAttempts).toBeNumber();
  // @ts-expect-error misspelt
  job.link.orderID;
  // @ts-expect-error one of the library's own columns
  job.link.priority;
  // @ts-expect-error a job may have no context
  job.context.user;
});
worker.handleBatch(ship, ({ jobs }) => {
  for (const job of jobs) {
    expectTypeOf(job.link).toEqualTypeOf<Link>();
    expectTypeOf(job.context).toEqualTypeOf<Context>();
  }
});
worker
  .use(async (job, next) => {
    expectTypeOf(job.link).toEqualTypeOf<Link>();
    expectTypeOf(job.context).toEqualTypeOf<Context>();
    expectTypeOf(job.payload).toBeUnknown();
    await job.complete((tx) => tx.select().from(orders));
    // @ts-expect-error next takes nothing
    await next(job);
  })
  .handle(ship, (job) => job.context?.user);
testQueue(queue, db).run(ship, (job) => expectTypeOf(job.link).toEqualTypeOf<Link>(), payload);
shopQueue.worker(db).handle(sendReceipt, (job) => expectTypeOf(job.context).toBeUnknown());

// @ts-expect-error no function
worker.use({});
// @ts-expect-error middleware sees jobs of every name
worker.use((job: Job<Payload>) => job.payload.orderId);
// @ts-expect-error another context
worker.handle(ship, (_job: Job<Payload, unknown, unknown, unknown, { tenant: number }>) => {});
// @ts-expect-error another link
worker.handle(ship, (_job: Job<Payload, unknown, unknown, { tenant: string }>) => {});
// @ts-expect-error no function
createQueue(tables, { context: { user: "Ada" } });

// Annotations that say nothing of links or context
declare const plainHandler: Handler<Payload>;
declare const plainMiddleware: Middleware;
worker.handle(ship, plainHandler).use(plainMiddleware);
worker.handle(ship, (job: Job<Payload>) => job.payload.orderId);
worker.handle(ship, (job: Job) => job.id);
worker.handleBatch(ship, (_batch: Batch<Payload>) => {});
testQueue(queue, db).run(ship, plainHandler, payload);
export const workers: Worker[] = [worker, shopQueue.worker(db)];
export const queues: Queue[] = [queue, shopQueue];
export const linked: Queue<{ orderId?: number | null }> = shopQueue;
workers[0]?.handle(ship, (job) => job.link.orderId);
createQueue<typeof tables>(tables, { context: currentRequest });
createAdmin(queue, db).list({ link: { region: "eu" } });
createDashboard(queue, db, { authorize: () => true });

// Pacing
ship.pause(db, { key: 1, for: "30s" });
ship.resume(db, { key: "a" });
ship.enqueue(db, payload, { uniqueKey: 1, debounce: "1s", maxWait: "1m", timeout: 500 });
ship.schedule(db, "key", { cron: "@daily", overlap: "skip", payload });
queue.define("counting", { backoff: (failures) => failures * 1_000 });
queue.define("reading", { backoff: (_, error) => (error instanceof RangeError ? "1h" : "1s") });
// @ts-expect-error anything can be thrown
queue.define("trusting", { backoff: (_, error) => error.retryAfter });
// @ts-expect-error no duration
ship.pause(db, { for: new Date() });
// @ts-expect-error only a pause takes a time
ship.resume(db, { for: "30s" });
// @ts-expect-error no duration
ship.enqueue(db, payload, { uniqueKey: 1, debounce: "1s", maxWait: true });
// @ts-expect-error no such choice
ship.schedule(db, "key", { cron: "@daily", overlap: "queue", payload });
