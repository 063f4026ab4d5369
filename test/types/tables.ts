import {
  createQueue,
  type ErrorRecord,
  type JobStatus,
  jobTables,
  type StepStatus,
} from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { eq } from "drizzle-orm";
import { integer, pgSchema, pgTable, serial, text } from "drizzle-orm/pg-core";
import { expectTypeOf } from "vitest";
import { db } from "../../examples/shop/db.js";
import { chargeCard, queue } from "../../examples/shop/jobs.js";
import * as schema from "../../examples/shop/schema.js";

const { orders, jobs } = schema;

declare function without<Key extends keyof typeof stock>(key: Key): Omit<typeof stock, Key>;

// What createQueue takes
createQueue(schema);
createQueue(stock);
createQueue(jobTables({ schema: pgSchema("queue") }));
createQueue({ ...stock, jobs });
// @ts-expect-error a table is missing
createQueue(without("jobs"));
// @ts-expect-error a table is missing
createQueue(without("jobAttempts"));
// @ts-expect-error a table is missing
createQueue(without("jobLimits"));
// @ts-expect-error a table is missing
createQueue(without("jobSchedules"));
// @ts-expect-error a table is missing
createQueue(without("jobSteps"));
// @ts-expect-error a table is missing
createQueue(without("jobMessages"));
// @ts-expect-error a table is missing
createQueue(without("jobParks"));
// @ts-expect-error a table is missing
createQueue(without("jobWorkers"));
// @ts-expect-error a table is missing
createQueue(without("jobReceipts"));
// @ts-expect-error the app's own table of that name
createQueue({ ...schema, jobs: pgTable("jobs", { id: serial(), name: text(), status: text() }) });
// @ts-expect-error the column is in the table already
jobTables({ columns: { status: text() } });
// @ts-expect-error not a column
jobTables({ columns: { orderId: 1 } });

// A join is keyed by the table's name, prefix included.
const prefixed = jobTables({ prefix: "queue_", columns: { orderId: integer() } });
for (const row of await db
  .select()
  .from(orders)
  .innerJoin(prefixed.jobs, eq(prefixed.jobs.orderId, orders.id))) {
  expectTypeOf<keyof typeof row>().toEqualTypeOf<"orders" | "queue_jobs">();
  expectTypeOf(row.queue_jobs.orderId).toEqualTypeOf<number | null>();
  expectTypeOf(row.queue_jobs.status).toEqualTypeOf<JobStatus>();
}

// `is` narrows a row.
const report = queue.define<{ from: Date }>("report");
for (const { jobs: job } of await db
  .select()
  .from(orders)
  .leftJoin(jobs, eq(jobs.orderId, orders.id))) {
  expectTypeOf(job?.payload).toBeUnknown();
  if (chargeCard.is(job)) {
    expectTypeOf(job.payload).toEqualTypeOf<{ orderId: number; card: string }>();
    expectTypeOf(job.result).toEqualTypeOf<{ chargeId: string } | null>();
    expectTypeOf(job.runAt).toEqualTypeOf<Date>();
  } else if (report.is(job)) {
    expectTypeOf(job.payload).toEqualTypeOf<{ from: string }>();
  }
}

const some = await db.select({ name: jobs.name, payload: jobs.payload }).from(jobs);
for (const job of some.filter(chargeCard.is)) {
  expectTypeOf(job.payload.card).toBeString();
  // @ts-expect-error not selected
  job.result;
}
// @ts-expect-error with no name there is nothing to tell it by
chargeCard.is({ payload: null });

for (const order of await db.query.orders.findMany({
  with: { jobs: { with: { attempts: true, jobSteps: true, messages: true } } },
})) {
  const charge = order.jobs.find(chargeCard.is);
  expectTypeOf(charge?.result?.chargeId).toEqualTypeOf<string | undefined>();
  expectTypeOf(charge?.attempts[0]?.error).toEqualTypeOf<ErrorRecord | undefined>();
  expectTypeOf(charge?.jobSteps[0]?.status).toEqualTypeOf<StepStatus | undefined>();
  expectTypeOf(charge?.messages[0]?.sentAt).toEqualTypeOf<Date | undefined>();
}
