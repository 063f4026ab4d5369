import { inspect } from "node:util";
import { context, propagation, SpanKind, SpanStatusCode, trace } from "@opentelemetry/api";
import { createQueue } from "drizzle-jobs";
import { openTelemetry } from "drizzle-jobs/otel";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import * as schema from "../../examples/shop/schema.js";
import { asyncStorage } from "../support/async-storage.js";
import { aborted, gate, nextEvents } from "../support/events.js";
import { openShop } from "../support/shop.js";
import { startSdk } from "./sdk.js";

// The hooks are made before the SDK starts, as they are in an app that imports jobs.ts first.
async function openTraced(options = {}) {
  const { db } = await openShop();
  const queue = createQueue(schema, { telemetry: openTelemetry(options) });
  const worker = queue.worker(db, { logger: false });
  onTestFinished(() => worker.stop({ grace: 0 }));
  return { db, queue, worker, ...startSdk() };
}

const spanId = (span) => span.spanContext().spanId;
const traceId = (span) => span.spanContext().traceId;
const OUTCOME = "messaging.drizzle_jobs.outcome";

test("one trace leads from the request through each attempt to the handler's own spans", async () => {
  const { db, queue, worker, inSpan, spans } = await openTraced();
  const greet = queue.define("greet", { backoff: 0 });
  const { id } = await inSpan("request", () => db.transaction((tx) => greet.enqueue(tx, "Ada")));
  await worker
    .handle(greet, async ({ attempt }) => {
      if (attempt === 1) throw new RangeError("Not yet");
      await inSpan("mail", () => {});
    })
    .drain();

  const [send, request, first, mail, second] = spans();
  expect(spans().map(traceId)).toEqual(Array(5).fill(traceId(request)));
  const parents = [send, first, second, mail].map((span) => span.parentSpanContext.spanId);
  expect(parents).toEqual([request, send, send, second].map(spanId));
  expect(second.links).toMatchObject([{ context: { spanId: spanId(send) } }]);

  expect(send).toMatchObject({ name: "send greet", kind: SpanKind.PRODUCER });
  expect(send.attributes).toEqual({
    "messaging.system": "drizzle_jobs",
    "messaging.destination.name": "greet",
    "messaging.operation.name": "send",
    "messaging.operation.type": "send",
    "messaging.message.id": String(id),
  });
  expect(first).toMatchObject({
    name: "process greet",
    kind: SpanKind.CONSUMER,
    status: { code: SpanStatusCode.ERROR, message: "Not yet" },
    attributes: { "error.type": "RangeError", [OUTCOME]: "threw" },
    events: [{ name: "exception" }],
  });
  expect(second.status.code).toBe(SpanStatusCode.UNSET);
  expect(second.attributes).toMatchObject({
    "messaging.message.id": String(id),
    "messaging.drizzle_jobs.attempt": 2,
    [OUTCOME]: "completed",
  });
});

test("separateTraces links an attempt to its enqueue instead", async () => {
  const { db, queue, worker, spans } = await openTraced({ separateTraces: true });
  const greet = queue.define("greet");
  await greet.enqueue(db);
  await worker.handle(greet, () => {}).drain();

  const [send, process] = spans();
  expect(traceId(process)).not.toBe(traceId(send));
  expect(process.links).toMatchObject([{ context: { spanId: spanId(send) } }]);
});

test("a batch and a query are one span each, with the number of jobs", async () => {
  const { db, queue, worker, spans } = await openTraced();
  const greet = queue.define("greet");
  await greet.enqueueMany(db, [1, 2]);
  await greet.enqueueFrom(db, db.select({ payload: sql`n` }).from(sql`generate_series(1, 3) n`));
  await worker.handle(greet, () => {}).drain();

  const sends = spans("send greet");
  expect(sends.map((span) => span.attributes["messaging.batch.message_count"])).toEqual([2, 3]);
  const parents = spans("process greet").map((span) => span.parentSpanContext.spanId);
  expect(parents.sort()).toEqual([0, 0, 1, 1, 1].map((index) => spanId(sends[index])).sort());
});

test("each job sees its own trace and baggage, and one with none sees none", async () => {
  const { db, queue, worker, inSpan } = await openTraced();
  const greet = queue.define("greet");
  const seen = new Map();
  const expected = new Map();
  worker.handle(greet, async ({ payload, complete }) => {
    await complete(() => {});
    const tenant = propagation.getActiveBaggage()?.getEntry("tenant")?.value;
    const span = trace.getActiveSpan();
    seen.set(payload, { tenant, trace: span.parentSpanContext && traceId(span) });
  });

  for (let n = 0; n < 30; n += 2) {
    const baggage = propagation.createBaggage({ tenant: { value: `t${n}` } });
    await context.with(propagation.setBaggage(context.active(), baggage), () =>
      inSpan("request", async () => {
        await greet.enqueue(db, n);
        expected.set(n, { tenant: `t${n}`, trace: traceId(trace.getActiveSpan()) });
      }),
    );
    await db.insert(schema.jobs).values({ name: "greet", payload: n + 1 });
    expected.set(n + 1, { tenant: undefined, trace: undefined });
  }
  await inSpan("drain", () => worker.drain());
  expect(seen).toEqual(expected);
});

test("a handler's context stays out of the worker's own work, and out of later jobs", async () => {
  const { db, queue, worker } = await openTraced();
  const tenant = asyncStorage();
  const greet = queue.define("greet");
  const seen: unknown[] = [];
  worker.on("started", () => seen.push(trace.getActiveSpan()?.name));
  worker.handle(greet, ({ payload, complete }) => {
    seen.push(tenant.getStore());
    return tenant.run(`tenant ${payload}`, () =>
      complete(async (tx) => void (payload < 40 && (await greet.enqueue(tx, payload + 1)))),
    );
  });
  const done = nextEvents(worker, "completed", 40);
  await worker.start();
  await tenant.run("the request's tenant", () => greet.enqueue(db, 1));
  await done;
  expect(seen).toEqual(Array(80).fill(undefined));
});

test("no span or metric holds a payload, a result or a key", async () => {
  const { db, queue, worker, spans, collect } = await openTraced();
  const secret = "4242-secret";
  const charge = queue.define("charge", { payload: z.string(), result: z.string(), backoff: 0 });
  const strict = queue.define("strict", { payload: z.enum(["a"]) });
  const linked = queue.define("linked", { link: () => ({ orderId: 404 }) });
  await charge.enqueue(db, secret, { uniqueKey: secret });
  await db.insert(schema.jobs).values({ name: "strict", payload: secret });
  await expect(linked.enqueue(db, secret)).rejects.toThrow("foreign key");
  await worker
    .handle(strict, () => {})
    .handle(charge, async ({ attempt, payload }) => {
      if (attempt === 1) await db.execute(sql`select ${payload}::int`);
      return payload;
    })
    .drain();

  const types = spans().flatMap((span) => span.attributes["error.type"] ?? []);
  expect(types.sort()).toEqual(["DATABASE_ERROR", "Error", "INVALID_PAYLOAD"]);
  const sent = spans().map(({ name, attributes, events, status }) => [
    name,
    attributes,
    events,
    status,
  ]);
  expect(inspect([sent, await collect()], { depth: null })).not.toContain(secret);
});

test("metrics count what was sent, the wait, the run time and each outcome", async () => {
  const { db, queue, worker, collect } = await openTraced();
  const task = queue.define("task", { maxAttempts: 1 });
  const slow = queue.define("slow", { maxAttempts: 1, timeout: 50 });
  await task.enqueueMany(db, ["complete", "complete", "throw", "snooze", "hang"]);
  await slow.enqueue(db);
  await db.execute(sql`update jobs set run_at = now() - '1h'::interval, created_at = '2020-01-01'`);
  const hanging = gate();
  worker.handle(slow, ({ signal }) => aborted(signal));
  worker.handle(task, ({ payload, snooze, signal }) => {
    if (payload === "throw") throw new Error("No");
    if (payload === "snooze") return snooze("1h");
    if (payload !== "hang") return;
    hanging.open();
    return aborted(signal);
  });
  const ended = [nextEvents(worker, "failed", 2), nextEvents(worker, "snoozed"), hanging.opened];
  await worker.start();
  await Promise.all(ended);
  await worker.stop({ grace: 0 });

  const metrics = await collect();
  const of = (name: string, job: string) =>
    metrics[name].filter(({ attributes }) => attributes["messaging.destination.name"] === job);
  const outcomes = (job: string) =>
    Object.fromEntries(
      of("drizzle_jobs.attempts", job).map((at) => [at.attributes[OUTCOME], at.value]),
    );
  expect(outcomes("task")).toEqual({ completed: 2, threw: 1, snoozed: 1, interrupted: 1 });
  expect(outcomes("slow")).toEqual({ timed_out: 1 });
  expect(of("messaging.client.sent.messages", "task")).toMatchObject([{ value: 5 }]);
  expect(of("messaging.client.consumed.messages", "task")).toMatchObject([{ value: 5 }]);
  expect(of("messaging.client.operation.duration", "task")).toMatchObject([
    { value: { count: 1 } },
  ]);

  const [wait] = of("drizzle_jobs.wait.duration", "task");
  expect(wait.value.min).toBeGreaterThanOrEqual(3_600);
  expect(wait.value.max).toBeLessThan(3_700);
  const [ran] = of("messaging.process.duration", "slow");
  expect(ran.attributes["error.type"]).toBe("TIMED_OUT");
  expect(ran.value.sum).toBeGreaterThan(0);
  expect(ran.value.sum).toBeLessThan(45);
});

test("with no SDK, jobs run and nothing is stored with them", async () => {
  const { db } = await openShop();
  const queue = createQueue(schema, { telemetry: openTelemetry() });
  const greet = queue.define("greet");
  await greet.enqueue(db);
  await queue
    .worker(db)
    .handle(greet, () => {})
    .drain();
  const rows = await db.select().from(schema.jobs);
  expect(rows).toMatchObject([{ status: "completed", traceContext: null }]);
});
