import { createQueue, PermanentError } from "drizzle-jobs";
import { openTelemetry } from "drizzle-jobs/otel";
import { testQueue } from "drizzle-jobs/testing";
import { expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { startSdk } from "../../otel/sdk.js";
import { errorOf, range } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";
import { openBatches, payloadsOf, throwOn } from "./support.js";

test("each job has a span in its own trace, with its own outcome", async () => {
  const { db } = await openShop();
  const queue = createQueue(schema, { telemetry: openTelemetry() });
  const { spans } = startSdk();
  const job = queue.define("job", { maxAttempts: 1 });
  for (const n of range(3)) await job.enqueue(db, n);
  await queue
    .worker(db, { logger: false })
    .handleBatch(job, (batch) => {
      if (batch.jobs.length > 1) batch.jobs[0].fail(new Error("Mine"));
      return batch.complete(() => throwOn(1)(batch));
    })
    .drain();

  const outcomesIn = (send) =>
    spans()
      .filter((span) => span.parentSpanContext?.spanId === send.spanContext().spanId)
      .map((span) => span.attributes["messaging.drizzle_jobs.outcome"]);
  const sends = spans().filter(({ name }) => name === "send job");
  expect(sends.map(outcomesIn)).toEqual([
    ["threw"],
    ["interrupted", "threw"],
    ["interrupted", "completed"],
  ]);
});

test("runBatch gives an outcome for each payload, and again() runs one alone", async () => {
  const { db, queue, job } = await openBatches({ result: z.number() });
  const errors = { 2: new Error("Not now"), 3: new PermanentError("Never") };
  const tick = new Date("2040-01-01");
  const handler = async ({ jobs, complete }) => {
    for (const job of jobs) await job.progress(job.tick);
    const failing = ({ payload, attempt }) => attempt === 1 && errors[payload];
    return complete(() =>
      jobs.map((job) => (failing(job) ? job.fail(failing(job)) : -job.payload)),
    );
  };
  const outcomes = await testQueue(queue, db).runBatch(job, handler, [1, 2, 3], { tick });
  expect(outcomes).toMatchObject([
    { status: "completed", result: -1, progress: tick.toJSON() },
    { status: "retrying", error: errors[2], runsAgainIn: expect.any(Number) },
    { status: "failed", error: errors[3] },
  ]);
  expect(await outcomes[1].again()).toMatchObject({ status: "completed", result: -2 });
});

test("runBatch finds the job at fault as a worker does", async () => {
  const { db, queue, job } = await openBatches();
  const sizes = [];
  const handler = (batch) => {
    if (payloadsOf(batch).includes(4)) sizes.push(batch.jobs.length);
    throwOn(4)(batch);
  };
  const outcomes = await testQueue(queue, db).runBatch(job, handler, range(20));
  expect(sizes).toEqual([20, 3, 1]);
  expect(outcomes.map(({ status }) => status)).toEqual(
    range(20).map((n) => (n === 4 ? "retrying" : "completed")),
  );
});

test("runBatch refuses payloads that make no batch", async () => {
  const { db, queue, job } = await openBatches({ payload: z.number() });
  const t = testQueue(queue, db);
  const codes = [];
  for (const payloads of [[], 1, [1, "two"]])
    codes.push((await errorOf(() => t.runBatch(job, () => {}, payloads))).code);
  expect(codes).toEqual(["INVALID_OPTION", "INVALID_PAYLOAD", "INVALID_PAYLOAD"]);
  expect(await t.enqueued()).toEqual([]);
});

test("advance runs the batches that fall due on the way", async () => {
  const { db, queue, add, batcher, seen } = await openBatches();
  await add(range(4), (n) => ({ delay: n < 2 ? "1h" : "2h" }));
  await testQueue(queue, db).advance("3h", batcher(undefined, { wait: "1m" }));
  expect(seen).toEqual([
    [0, 1],
    [2, 3],
  ]);
});

test.for([
  ["batch.complete", (batch) => batch.complete(() => {})],
  ["a throw", throwOn(1)],
])("runBatch runs the rest again after a cancel and %s", async ([, rest]) => {
  const { db, queue, job } = await openBatches();
  const handler = async (batch) => {
    await queue.cancel(db, 2);
    return rest(batch);
  };
  const outcomes = await testQueue(queue, db).runBatch(job, handler, range(3));
  expect(outcomes.map(({ status }) => status)).toEqual(["completed", "cancelled", "completed"]);
});
