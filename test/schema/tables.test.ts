import { createQueue, jobTables } from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { eq, is, sql } from "drizzle-orm";
import { integer, PgTable, pgSchema, pgTable, text } from "drizzle-orm/pg-core";
import { expect, onTestFinished, test } from "vitest";
import * as shop from "../../examples/shop/schema.js";
import { nextEvents } from "../support/events.js";
import { errorOf, statuses } from "../support/queue-checks.js";
import { openShop } from "../support/shop.js";
import { applySchema, migrationOf } from "./apply.js";

const COMMANDS = /drizzle-kit generate.*drizzle-jobs migrate/;

test("jobTables and the stock module give the same tables, and nothing else", () => {
  for (const tables of [jobTables(), { ...stock }]) {
    expect(Object.keys(tables).sort()).toEqual([
      "jobAttempts",
      "jobChunks",
      "jobLimits",
      "jobMessages",
      "jobParks",
      "jobReceipts",
      "jobSchedules",
      "jobSteps",
      "jobWorkers",
      "jobs",
    ]);
    expect(Object.values(tables).every((table) => is(table, PgTable))).toBe(true);
  }
});

test("the database has the partial indexes, and checks a job's status", async () => {
  const { db } = await openShop();
  const { rows } = await db.execute(sql`select indexdef from pg_indexes where tablename = 'jobs'`);
  const indexes = rows.map((row) => row.indexdef).join("\n");
  expect(indexes).toContain("(name, priority, run_at, id) WHERE (status = 'pending'::text)");
  expect(indexes).toContain("(order_id) WHERE (order_id IS NOT NULL)");

  const insert = db.insert(shop.jobs).values({ name: "a", payload: 1, status: "done" as never });
  await expect(insert).rejects.toMatchObject({ cause: { constraint: "jobs_status_check" } });
});

test("with the longest prefix, every name in the migration fits Postgres's 63 bytes", async () => {
  const statements = await migrationOf({ ...jobTables({ prefix: "q".repeat(30) }) });
  const names = statements.join().match(/q{30}\w+/g);
  expect(names).toContain(`${"q".repeat(30)}job_steps_watched_child_id_fk`);
  expect(names.filter((name) => name.length > 63)).toEqual([]);
});

test("the stock tables beside the app's own `jobs` migrate as those of one call do", async () => {
  const own = () => jobTables({ columns: { tenant: text("tenant") } });
  const mixed = { ...stock, jobs: own().jobs };
  expect((await migrationOf(mixed)).sort()).toEqual((await migrationOf({ ...own() })).sort());
  expect(createQueue(mixed).define("report", { link: () => ({ tenant: "a" }) }).name).toBe(
    "report",
  );
});

test.for([
  ["a prefix", { prefix: "queue_" }],
  ["the longest prefix, in capitals", { prefix: "Q".repeat(30) }],
  ["a Postgres schema", { schema: pgSchema("background") }],
  ["both, and an odd name", { prefix: "q_", schema: pgSchema("Back ground-é") }],
] as const)("a queue with %s works beside another `jobs` table", async ([, options]) => {
  const { db, queue: other } = await openShop();
  const tables = jobTables({ ...options, columns: { tenant: text("tenant") } });
  await applySchema(db, { ...options, ...tables });
  await other.define("receipt").enqueue(db);

  const queue = createQueue({ ...shop, ...tables });
  const receipt = queue.define("receipt", {
    link: () => ({ tenant: "a" }),
    maxAttempts: 1,
    retention: { cancelled: 0 },
  });
  const worker = queue.worker(db, { pollInterval: "1h", logger: false }).handle(receipt, (job) => {
    if (job.attempt === 1) throw new Error("Once more");
    return job.complete(() => {});
  });
  onTestFinished(() => worker.stop());
  const [failed, completed] = [nextEvents(worker, "failed"), nextEvents(worker, "completed")];
  await worker.start();

  await receipt.enqueue(db);
  await failed;
  expect(await queue.retry(db, eq(tables.jobs.tenant, "a"))).toBe(1);
  await completed;
  await receipt.enqueue(db, null, { delay: "1h" });
  expect(await queue.cancel(db, eq(tables.jobs.tenant, "a"))).toBe(1);
  await worker.drain();

  expect(await db.select().from(tables.jobs)).toMatchObject([{ status: "completed" }]);
  expect(await db.$count(tables.jobAttempts)).toBe(1);
  expect(await statuses(db)).toEqual(["pending"]);
});

test.for<[string, unknown, RegExp]>([
  ["an unknown option", { name: "tasks" }, /unknown option "name"/],
  ["a prefix with a quote", { prefix: 'a"' }, /prefix must be/],
  ["a long prefix", { prefix: "a".repeat(31) }, /prefix must be up to 30/],
  ["an empty schema name", { schema: "" }, /schema must be/],
  ["`rls` as text", { rls: "false" }, /rls must be true or false/],
  ["what is no column", { columns: { tenant: "text" } }, /"tenant" must be a Drizzle/],
  ["a key that is taken", { columns: { run_at: text() } }, /"run_at" is already in the table/],
  ["an SQL name that is taken", { columns: { state: text("status") } }, /"state" is already/],
  ["a long key", { columns: { ["a".repeat(60)]: text() } }, /63 bytes/],
])("jobTables refuses %s", async ([, options, message]) => {
  expect((await errorOf(() => jobTables(options as never))).message).toMatch(message);
});

test.for<[string, object, RegExp]>([
  ["a table that is not exported", { jobLimits: undefined }, /not export jobLimits.*kit generate/],
  ["the app's own `jobs`", { jobs: pgTable("jobs", { id: integer() }) }, /`jobs` is not.*prefix/],
  ["a table in another's place", { jobLimits: shop.jobSchedules }, /`jobLimits` is not/],
  [
    "tables of two queues",
    { jobs: jobTables({ prefix: "q_" }).jobs },
    /`jobs` comes from .*"q_".*`jobAttempts` from jobTables\(\)/,
  ],
])("createQueue refuses %s", async ([, change, message]) => {
  const error = await errorOf(() => createQueue({ ...shop, ...change }));
  expect(error).toMatchObject({ code: "MISSING_TABLE", message: expect.stringMatching(message) });
});

/** Runs the line that ends createQueue's refusal, and gives the tables that the line exports. */
async function pasteLineFor(tables) {
  const { code, message } = await errorOf(() => createQueue(tables));
  expect(code).toBe("MISSING_TABLE");
  const [, statement, names] = message.match(/\n +export (const (\{.*?\}) = .*;)$/);
  return { message, pasted: new Function("jobTables", `${statement} return ${names}`)(jobTables) };
}

const LAYOUTS = [
  { prefix: "queue_" },
  { schema: 'Back "ground"' },
  { rls: true },
  { prefix: "q_", schema: pgSchema("queue"), rls: true },
];

test.for([{}, ...LAYOUTS])(
  "a schema that lacks tables gets the line to paste (%#)",
  async (options) => {
    const whole = jobTables({ ...options, columns: { tenant: text("tenant") } });
    const { jobs, jobAttempts, jobLimits, jobSchedules } = whole;
    const exported = { jobs, jobAttempts, jobLimits, jobSchedules };
    const { pasted } = await pasteLineFor(exported);
    expect(Object.keys(pasted)).toHaveLength(6);

    const mended = { ...exported, ...pasted };
    expect(() => createQueue(mended)).not.toThrow();
    expect(await migrationOf(mended)).toEqual(await migrationOf({ ...whole }));
  },
);

test.for(LAYOUTS)(
  "`export *` beside a `jobs` with other options is refused (%#)",
  async (options) => {
    const { jobs } = jobTables(options);
    const { message, pasted } = await pasteLineFor({ ...stock, jobs });
    expect(message).toContain('export * from "drizzle-jobs/schema"');
    expect(() => createQueue({ jobs, ...pasted })).not.toThrow();
  },
);

test.for([{ prefix: "unmigrated_" }, { schema: "unmigrated" }])(
  "with %o not migrated, every call names what is missing and the commands",
  async (options) => {
    const { db } = await openShop();
    const queue = createQueue(jobTables(options));
    const receipt = queue.define("receipt");
    const worker = queue.worker(db).handle(receipt, () => {});
    for (const call of [
      () => receipt.enqueue(db),
      () => receipt.claim(db),
      () => queue.cancel(db, 1),
      () => queue.retry(db, 1),
      () => worker.start(),
      () => worker.drain(),
    ]) {
      const error = await errorOf(call);
      expect(error.code).toBe("MISSING_MIGRATION");
      expect(error.message).toContain("unmigrated");
      expect(error.message).toMatch(COMMANDS);
    }
  },
);

test("a missing column is named, and the same worker starts once it is there", async () => {
  const { db, queue, worker } = await openShop();
  const receipt = queue.define("receipt", { link: () => ({ orderId: null }) });
  const mailer = worker().handle(receipt, () => {});
  await db.execute(sql`alter table job_attempts drop column started_at`);
  await db.execute(sql`alter table jobs drop column order_id`);

  expect((await errorOf(() => mailer.start())).message).toMatch(/order_id.*drizzle-kit/);
  expect((await errorOf(() => receipt.enqueue(db))).message).toMatch(/order_id.*drizzle-kit/);
  await db.execute(sql`alter table jobs add column order_id integer`);
  expect((await errorOf(() => mailer.start())).message).toMatch(/started_at.*drizzle-kit/);
  await db.execute(sql`alter table job_attempts add column started_at timestamptz`);
  await expect(mailer.start()).resolves.toBeUndefined();
});

test("a condition on a table that is not in the query is not blamed on migrations", async () => {
  const { db, queue } = await openShop();
  const error = await errorOf(() => queue.cancel(db, eq(shop.orders.id, 1)));
  expect(error).toMatchObject({ code: "DATABASE_ERROR", message: expect.stringMatching(/orders/) });
});
