// What a ```ts block in the docs may use without importing it.
import type * as orm from "drizzle-orm";
import type * as zod from "zod";
import type * as shopDb from "../../examples/shop/db.js";
import type * as shopJobs from "../../examples/shop/jobs.js";
import type * as shopSchema from "../../examples/shop/schema.js";

declare global {
  const db: typeof shopDb.db;
  const tx: Parameters<Parameters<typeof db.transaction>[0]>[0];
  const schema: typeof shopSchema;
  const { orders, jobs, jobAttempts, jobLimits, jobSchedules }: typeof shopSchema;
  const { jobSteps, jobMessages, jobChunks, jobParks, jobWorkers }: typeof shopSchema;
  const { queue, chargeCard, sendReceipt }: typeof shopJobs;
  const worker: ReturnType<typeof queue.worker<typeof tx>>;
  const { and, count, desc, eq, gt, inArray, isNull, lt, sql }: typeof orm;
  const { z }: typeof zod;

  const orderId: number;
  const mailer: {
    send(
      orderId: number,
      options?: { signal?: AbortSignal; idempotencyKey?: string },
    ): Promise<void>;
  };
}
