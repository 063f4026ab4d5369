import type { Batch, BatchHandler } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { expectTypeOf } from "vitest";
import { z } from "zod";
import { db } from "../../examples/shop/db.js";
import { chargeCard, queue, sendReceipt } from "../../examples/shop/jobs.js";
import { orders } from "../../examples/shop/schema.js";

const worker = queue.worker(db);
const charged = { chargeId: "1" };

// Payloads are the schema's output, in the handler and in `by`.
const remind = queue.define("remind", { payload: z.object({ at: z.coerce.date() }) });
worker.handleBatch(
  remind,
  ({ jobs }) => expectTypeOf(jobs.map((job) => job.payload.at)).toEqualTypeOf<Date[]>(),
  {
    by: ({ at }) => at.getDay(),
  },
);
// @ts-expect-error another definition's payload
worker.handleBatch(remind, (_: Batch<{ orderId: number }>) => {});

// Results
worker.handleBatch(chargeCard, ({ jobs }) => jobs.map(() => charged));
worker.handleBatch(chargeCard, async ({ jobs }) =>
  jobs.map((job) => (job.attempt > 1 ? charged : job.fail(new Error("Declined")))),
);
worker.handleBatch(chargeCard, (batch) => batch.complete(async () => [charged]));
worker.handleBatch(sendReceipt, () => "with no result schema, anything");
const apart: BatchHandler<{ card: string }, typeof charged> = ({ jobs }) => jobs.map(() => charged);
worker.handleBatch(chargeCard, apart);
// @ts-expect-error a wrong result
worker.handleBatch(chargeCard, () => [{ chargeId: 1 }]);
// @ts-expect-error one result for the whole batch
worker.handleBatch(chargeCard, () => charged);
// @ts-expect-error no results
worker.handleBatch(chargeCard, async () => {});
// @ts-expect-error promises in place of results
worker.handleBatch(chargeCard, ({ jobs }) => jobs.map(async () => charged));
// @ts-expect-error only job.fail makes a failed job
worker.handleBatch(chargeCard, () => [{}]);
// @ts-expect-error no results from batch.complete
worker.handleBatch(chargeCard, (batch) => batch.complete(async () => {}));

// What a batch and its jobs have
worker.handleBatch(sendReceipt, async (batch) => {
  const value = await batch.complete(async (tx) => {
    // @ts-expect-error not a column
    tx.update(orders).set({ shipped: true });
    return (await tx.query.orders.findFirst())?.paid;
  });
  expectTypeOf(value).toEqualTypeOf<boolean | undefined>();
  // @ts-expect-error the list is read-only
  batch.jobs.pop();
  for (const job of batch.jobs) {
    await job.progress(1);
    expectTypeOf(job).not.toHaveProperty("complete");
    expectTypeOf(job).not.toHaveProperty("snooze");
    expectTypeOf(job).not.toHaveProperty("step");
  }
});

// Options
worker.handleBatch(sendReceipt, () => {}, { size: 5, wait: "1s", concurrency: 2 });
// @ts-expect-error not a duration
worker.handleBatch(sendReceipt, () => {}, { wait: new Date() });
// @ts-expect-error not in the payload
worker.handleBatch(sendReceipt, () => {}, { by: (payload) => payload.tenant });
// @ts-expect-error a key is a text or a number
worker.handleBatch(sendReceipt, () => {}, { by: async (payload) => payload.orderId });
// @ts-expect-error only a batch has a size
worker.handle(sendReceipt, () => {}, { size: 5 });

// The test helper
const t = testQueue(queue, db);
const outcomes = await t.runBatch(chargeCard, apart, [{ orderId: 1, card: "" }]);
expectTypeOf(outcomes.map(({ result }) => result)).toEqualTypeOf<(typeof charged | undefined)[]>();
// @ts-expect-error a wrong payload
await t.runBatch(chargeCard, apart, [{ orderId: "1", card: "" }]);
