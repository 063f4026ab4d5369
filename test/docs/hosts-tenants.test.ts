// The row-level security of docs/hosts.md, as it stands on the page.
import { sql } from "drizzle-orm";
import { expect, onTestFinished, vi } from "vitest";
import { applySchema } from "../schema/apply.js";
import { fillEveryTable } from "../schema/fill.js";
import { errorOf } from "../support/queue-checks.js";
import { ownServerTest, SUPABASE_DEFAULTS, useOwnServer } from "../support/roles.js";
import { connect } from "../support/shop.js";
import { loadBlock } from "./load.js";
import { codeBlocks } from "./markdown.js";

const PAGE = "docs/hosts.md";
const { openDatabase } = useOwnServer();

async function openTenants() {
  const db = connect(await openDatabase());
  const app = await loadBlock(PAGE, "tenants.ts");
  await applySchema(db, { ...app });
  await db.execute(codeBlocks(PAGE, "sql")[0].code);
  const as = (tenant, work) =>
    db.transaction(async (tx) => {
      await tx.execute(sql`select set_config('app.tenant', ${tenant}, true)`);
      await tx.execute(sql`set local role authenticated`);
      return work(tx);
    });
  return { ...app, db, as };
}

ownServerTest("a tenant reaches only its own jobs, and a worker runs all", async () => {
  const { db, queue, report, jobs, jobAttempts, requestReport, as } = await openTenants();
  const [a, b] = [await requestReport(db, "a"), await requestReport(db, "b")];
  expect(await requestReport(db, "a")).toEqual({ id: a.id, duplicate: true });

  await as("a", async (tx) => {
    expect(await tx.select({ id: jobs.id }).from(jobs)).toEqual([{ id: a.id }]);
    expect(await queue.message("note").send(tx, sql`true`)).toBe(1);
    expect([await queue.cancel(tx, b.id), await queue.cancel(tx, a.id)]).toEqual([0, 1]);
    expect(await queue.retry(tx, sql`true`)).toBe(1);
    const onOthers = () => report.enqueue(tx, { tenantId: "a" }, { dependsOn: [b.id] });
    expect((await errorOf(onOthers)).code).toBe("UNKNOWN_JOB");
    const twice = Array(2).fill({ tenantId: "a" });
    await report.enqueueMany(tx, twice, (_, n) => ({ uniqueKey: `a:${n}`, fifoKey: "a" }));
  });
  await expect(as("a", (tx) => report.enqueue(tx, { tenantId: "b" }))).rejects.toThrow(/row-level/);

  const ran = [];
  await queue
    .worker(db, { logger: false })
    .handle(report, ({ id, link }) => {
      ran.push(link.tenantId);
      if (id === b.id) throw new Error("For b's eyes only");
    })
    .drain();
  expect(ran.sort()).toEqual(["a", "a", "a", "b"]);
  expect(await as("a", (tx) => tx.$count(jobAttempts))).toBe(0);
  expect(await as("b", (tx) => tx.$count(jobAttempts))).toBe(1);
});

ownServerTest("a tenant reaches only the steps and messages of its own jobs", async () => {
  const app = await openTenants();
  const { db, jobs, jobSteps, jobMessages, as } = app;
  await fillEveryTable(db, app);
  const [{ id: jobId }] = await db.update(jobs).set({ tenantId: "a" }).returning();

  const counts = async (tx) => [await tx.$count(jobSteps), await tx.$count(jobMessages)];
  expect(await as("a", counts)).toEqual([1, 1]);
  expect(await as("b", counts)).toEqual([0, 0]);
  const forged = { jobId, name: "note", data: 1, bytes: 1 };
  await expect(as("b", (tx) => tx.insert(jobMessages).values(forged))).rejects.toMatchObject({
    cause: { message: expect.stringContaining("row-level security") },
  });
});

ownServerTest("a tenant watches only its own jobs, also beside another's watch", async () => {
  const { db, queue, report, requestReport, as } = await openTenants();
  const { id } = await requestReport(db, "a");
  await queue
    .worker(db)
    .handle(report, async (job) => {
      await job.stream("page", async function* () {
        yield "For a's eyes only";
      });
    })
    .drain();

  const watch = async (tx) => {
    const events = [];
    for await (const event of report.watch(tx, id)) events.push(event);
    return events;
  };
  expect(await Promise.all([as("a", watch), errorOf(() => as("b", watch))])).toMatchObject([
    [{ value: "For a's eyes only" }, { status: "completed" }],
    { code: "UNKNOWN_JOB" },
  ]);
});

ownServerTest("a uniqueKey that another tenant holds changes and tells nothing", async () => {
  const { db, report, jobs, as } = await openTenants();
  const enqueue = (tenantId, options) =>
    as(tenantId, (tx) => report.enqueue(tx, { tenantId }, { uniqueKey: "monthly", ...options }));
  await enqueue("a", { debounce: "1h" });

  for (const options of [{}, { debounce: "1h" }]) {
    const { message } = await errorOf(() => enqueue("b", options));
    expect(message).toMatch(/uniqueKey is held by a job that row-level security hides/);
  }
  const row = {
    payload: sql`'{}'::jsonb`,
    link: { tenantId: sql`'b'` },
    uniqueKey: sql`'monthly'`,
  };
  expect(
    await as("b", (tx) => report.enqueueFrom(tx, tx.select(row).from(sql`(select) as one`))),
  ).toBe(0);
  expect(await db.select().from(jobs)).toMatchObject([{ payload: { tenantId: "a" } }]);
});

ownServerTest("the page's Supabase setup runs jobs under that host's default grants", async () => {
  vi.stubEnv("DATABASE_URL", await openDatabase());
  const { db, ...tables } = await loadBlock(PAGE, "supabase.ts");
  onTestFinished(() => db.$client.end().finally(vi.unstubAllEnvs));
  await db.execute(SUPABASE_DEFAULTS);
  await applySchema(db, tables);

  const queue = (await import("drizzle-jobs")).createQueue(tables);
  const job = queue.define("job");
  await job.enqueue(db);
  await queue
    .worker(db)
    .handle(job, ({ complete }) => complete(() => {}))
    .drain();
  expect(await db.select().from(tables.jobs)).toMatchObject([{ status: "completed" }]);
  await db.transaction(async (tx) => {
    await tx.execute(sql`set local role anon`);
    expect(await tx.select().from(tables.jobs)).toEqual([]);
  });
});
