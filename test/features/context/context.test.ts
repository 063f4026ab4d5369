import { createQueue, type QueueOptions } from "drizzle-jobs";
import { openTelemetry } from "drizzle-jobs/otel";
import { testQueue } from "drizzle-jobs/testing";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { startSdk } from "../../otel/sdk.js";
import { asyncStorage } from "../../support/async-storage.js";
import { allJobs, errorOf, range, refusalOf } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

async function openTraced(options: QueueOptions = {}) {
  const { db } = await openShop();
  const request = asyncStorage();
  const calls = { count: 0 };
  const context = () => ++calls.count && request.getStore();
  const queue = createQueue(schema, { context, ...options });
  const job = queue.define("job", { payload: z.unknown().refine(async () => true) });
  const seen = [];
  const worker = queue
    .worker(db, { concurrency: 1 })
    .handle(job, ({ context }) => void seen.push(context));
  const contexts = () => worker.drain().then(() => seen.splice(0));
  const twoRows = () => db.select({ payload: sql`n` }).from(sql`generate_series(1, 2) as n`);
  return { db, queue, job, worker, request, calls, seen, contexts, twoRows };
}

test("each kind of enqueue calls it once, and its jobs get the value", async () => {
  const { db, job, request, calls, contexts, twoRows } = await openTraced();
  await request.run("one", () => job.enqueue(db, 1, { uniqueKey: "a" }));
  await request.run("duplicate", () => job.enqueue(db, 1, { uniqueKey: "a" }));
  await request.run("many", () => job.enqueueMany(db, [1, 2], (_, n) => ({ uniqueKey: n })));
  await request.run("from", () => job.enqueueFrom(db, twoRows()));
  await job.enqueue(db, 1);
  await job.enqueueFrom(db, twoRows());
  await db.insert(schema.jobs).values({ name: "job", payload: 1 });

  expect(calls.count).toBe(6);
  const none = Array(4).fill(undefined);
  expect(await contexts()).toEqual(["one", "many", "many", "from", "from", ...none]);
});

test("any JSON comes back as JSON, and null as none", async () => {
  const { db, job, request, contexts, twoRows } = await openTraced();
  const values = [0, "", false, "123", "null", 2 ** 70, [1, [2]], { user: "'\"\\\n🙂" }];
  for (const value of [...values, { at: new Date(0) }, null]) {
    await request.run(value, () => job.enqueue(db, 1));
    await request.run(value, () => job.enqueueFrom(db, twoRows().limit(1)));
  }
  const expected = [...values, { at: "1970-01-01T00:00:00.000Z" }, undefined];
  expect(await contexts()).toEqual(expected.flatMap((value) => [value, value]));
});

test("middleware passes it on to the jobs that a handler enqueues, in lines and batches", async () => {
  const { db, queue, request, worker } = await openTraced();
  const [parent, child] = [queue.define<number>("parent"), queue.define<number>("child")];
  await Promise.all(
    range(20).map((n) => request.run({ n }, () => parent.enqueue(db, n, { fifoKey: "line" }))),
  );
  const seen = [];
  await worker
    .use((job, next) => (job.context ? request.run(job.context, next) : next()))
    .handle(parent, (job) => job.complete((tx) => child.enqueue(tx, job.payload)))
    .handleBatch(child, ({ jobs }) => {
      for (const { payload, context } of jobs) seen[payload] = context;
    })
    .drain();
  expect(seen).toEqual(range(20).map((n) => ({ n })));
});

test("a debounced job has that of its last call, even if that had none", async () => {
  const { db, job, request, contexts } = await openTraced();
  const call = (uniqueKey: string) => job.enqueue(db, 1, { uniqueKey, debounce: 0 });
  await request.run("first", () => call("a"));
  await request.run("last", () => call("a"));
  await request.run("first", () => call("b"));
  await call("b");
  expect(await contexts()).toEqual(["last", undefined]);
});

test("a schedule's job has none, and t.run has the test's", async () => {
  const { db, queue, job, request, worker, calls, seen } = await openTraced();
  const t = testQueue(queue, db);
  await request.run("admin", async () => {
    await job.schedule(db, "hourly", { cron: "@hourly", payload: 1 });
    await t.advance("1h", worker);
    expect(calls.count).toBe(0);
    await t.run(job, ({ context }) => void seen.push(context), 1);
  });
  expect(seen).toEqual([undefined, "admin"]);
});

test("it travels beside a trace", async () => {
  const { inSpan, spans } = startSdk();
  const { db, job, request, contexts, twoRows } = await openTraced({ telemetry: openTelemetry() });
  await inSpan("request", () =>
    request.run("Ada", async () => {
      await job.enqueue(db, 1);
      await job.enqueueFrom(db, twoRows());
    }),
  );
  expect(await contexts()).toEqual(["Ada", "Ada", "Ada"]);
  expect(spans("process job")).toHaveLength(3);
  expect(new Set(spans().map((span) => span.spanContext().traceId)).size).toBe(1);
});

test("8 KiB fit, and a function that throws adds no job", async () => {
  const { db } = await openShop();
  const define = (context: () => unknown) => createQueue(schema, { context }).define("job");
  await define(() => "x".repeat(8_190)).enqueue(db);
  await expect(define(() => JSON.parse("{")).enqueue(db)).rejects.toThrow(SyntaxError);
  expect(await allJobs(db)).toHaveLength(1);
});

test.for([
  ["async", async () => "secret", /cannot be async/],
  ["too large", () => "secret".repeat(1_366), /limit of 8192 bytes.*pass its id\.$/],
  ["a bigint", () => ({ user: 1n }), /context\.user is a bigint/],
  ["an instance", () => new Map([["secret", 1]]), /is a Map instance/],
  ["a NUL", () => ["secret\0"], /context\[0\] has a NUL/],
] as const)("a context that is %s is refused before any SQL", async ([, context, reason]) => {
  const job = createQueue(schema, { context: context as () => unknown }).define("job");
  for (const call of [
    (db) => job.enqueue(db),
    (db) => job.enqueueMany(db, [1, 2]),
    (db) => job.enqueueFrom(db, db.select({ payload: schema.orders.id }).from(schema.orders)),
  ]) {
    const error = await refusalOf(call);
    expect(error).toMatchObject({ code: "INVALID_OPTION", message: expect.stringMatching(reason) });
    expect(error.message).not.toContain("secret");
  }
});

test("context has to be a function", async () => {
  const error = await errorOf(() => createQueue(schema, { context: {} as never }));
  expect(error.message).toMatch(/context must be a function/);
});
