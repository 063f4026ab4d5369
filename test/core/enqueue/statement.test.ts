// Atomic enqueues with no interactive transaction, on Neon's own HTTP driver.

import { neon, neonConfig } from "@neondatabase/serverless";
import { createQueue } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/neon-http";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { loadBlock } from "../../docs/load.js";
import { nextEvents } from "../../support/events.js";
import { neonEndpoint } from "../../support/neon-http.js";
import { allJobs, refusalOf, statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

const { orders } = schema;
const ADA = { customer: "Ada", totalCents: 1 };

async function openNeon() {
  const shop = await openShop();
  const endpoint = neonEndpoint(shop.url);
  onTestFinished(endpoint.close);
  neonConfig.fetchFunction = endpoint.fetch;
  const receipt = shop.queue.define("receipt", {
    payload: z.object({ orderId: z.number(), copies: z.number().default(1) }),
    link: ({ orderId }) => ({ orderId }),
  });
  return { ...shop, receipt, http: drizzle(neon("postgres://app:x@localhost/shop"), { schema }) };
}

describe("statement", () => {
  postgresTest("commits with its batch, is checked and linked, and wakes a worker", async () => {
    const { db, http, receipt, worker } = await openNeon();
    const idle = worker({ pollInterval: "1h" }).handle(receipt, () => {});
    const completed = nextEvents(idle, "completed");
    await idle.start();

    const unsent = receipt.statement(http, { orderId: 1, secret: "x" }, { priority: 2 });
    expect(await allJobs(db)).toEqual([]);
    const [, { rows }] = await http.batch([http.insert(orders).values(ADA), unsent]);

    expect(rows).toMatchObject([{ id: 1, duplicate: false }]);
    await completed;
    const [job] = await allJobs(db);
    expect(job).toMatchObject({ orderId: 1, priority: 2 });
    expect(job.payload).toEqual({ orderId: 1, copies: 1 });
  });

  postgresTest("rolls back with its batch, and an unknown parent fails the batch", async () => {
    const { db, http, receipt } = await openNeon();
    const order = http.insert(orders).values(ADA);
    await expect(
      http.batch([order, receipt.statement(http, { orderId: 1 }), http.execute(sql`select 1/0`)]),
    ).rejects.toThrow("division by zero");
    await expect(
      http.batch([order, receipt.statement(http, { orderId: 2 }, { dependsOn: [99] })]),
    ).rejects.toThrow("dependsOn names a job that does not exist");
    expect([await db.$count(orders), await allJobs(db)]).toEqual([0, []]);
  });

  postgresTest("takes keys and parents", async () => {
    const { db, http, queue, worker } = await openNeon();
    const job = queue.define("job");
    const answers = await http.batch([
      job.statement(http, "first", { uniqueKey: "a" }),
      job.statement(http, "twin", { uniqueKey: "a" }),
      job.statement(http, "child", { dependsOn: [1], fifoKey: "line" }),
      job.statement(http, "early", { uniqueKey: "b", debounce: 0 }),
      job.statement(http, "late", { uniqueKey: "b", debounce: 0 }),
    ]);
    expect(answers.map(({ rows }) => rows[0].duplicate)).toEqual([false, true, false, false, true]);
    expect(answers[1].rows[0].id).toBe(1);
    expect(await statuses(db)).toEqual(["pending", "waiting", "waiting"]);

    const ran = [];
    await worker({ concurrency: 1 }, http)
      .handle(job, ({ payload }) => ran.push(payload))
      .drain();
    expect(ran).toEqual(["first", "late", "child"]);
  });

  test("carries the context and the trace", async () => {
    const { db } = await openShop();
    const telemetry = {
      enqueue: async (_, insert) => insert({ traceparent: "t" }),
      startAttempt() {},
    };
    const queue = createQueue(schema, { context: () => ({ user: 7 }), telemetry });
    await queue.define("job").statement(db);
    expect(await allJobs(db)).toMatchObject([
      { djContext: { user: 7 }, traceContext: { traceparent: "t" } },
    ]);
  });

  test.each([
    ["INVALID_PAYLOAD", {}, { payload: z.string() }],
    ["INVALID_OPTION", { context: () => Number.NaN }, {}],
    ["UNSUPPORTED", {}, { payload: z.number().refine(async () => true) }],
  ])("throws %s as it is built", async (code, ofQueue, ofJob) => {
    const job = createQueue(schema, ofQueue).define("job", ofJob);
    expect(await refusalOf((db) => void job.statement(db, 1))).toMatchObject({ code });
  });
});

describe("enqueueFrom over a CTE that inserts", () => {
  const place = (on, receipt, values, name = "inserted") => {
    const added = on.$with(name).as(on.insert(orders).values(values).returning());
    const rows = on
      .with(added)
      .select({ payload: { orderId: added.id }, link: { orderId: added.id }, uniqueKey: added.id })
      .from(added);
    return receipt.enqueueFrom(on, rows);
  };

  postgresTest.for(["inserted", "source", "expired", "jobs"])(
    "stores the rows and their jobs in one request, with a CTE named %s",
    async (name) => {
      const { db, http, receipt } = await openNeon();
      expect(await place(http, receipt, [ADA, ADA], name)).toBe(2);
      expect(await allJobs(db)).toMatchObject([
        { orderId: 1, uniqueKey: "1", payload: { orderId: 1 } },
        { orderId: 2, uniqueKey: "2", payload: { orderId: 2 } },
      ]);
    },
  );

  postgresTest("stores no row if its job is refused", async () => {
    const { db, http, receipt } = await openNeon();
    await db.execute(sql`alter table jobs add check (order_id <> 1)`);
    await expect(place(http, receipt, ADA)).rejects.toMatchObject({ cause: { code: "23514" } });
    expect(await db.$count(orders, eq(orders.customer, "Ada"))).toBe(0);
  });
});

postgresTest("the Neon setup of the docs works both ways", async () => {
  const { db, receipt } = await openNeon();
  vi.stubEnv("DATABASE_URL", "postgres://app:x@localhost/shop");
  onTestFinished(() => void vi.unstubAllEnvs());
  const modules = { "./jobs.js": { sendReceipt: receipt }, "./schema.js": schema };
  const { placeOrder, markPaid } = await loadBlock("docs/hosts.md", "neon.ts", modules);

  expect([await placeOrder("Ada"), await markPaid(1)]).toEqual([1, 2]);
  expect(await allJobs(db)).toMatchObject([{ orderId: 1 }, { orderId: 1 }]);
  expect(await db.$count(orders, eq(orders.paid, true))).toBe(1);
});
