// The packed package in an app that has migrations and data, migrated by the app's drizzle-kit.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { createInterface } from "node:readline";
import { beforeAll, describe, expect, onTestFinished } from "vitest";
import { orders } from "../../../examples/shop/schema.js";
import { codeBlocks, filesOf } from "../../docs/markdown.js";
import { withClient } from "../../support/databases.js";
import { eventually } from "../../support/events.js";
import {
  INSTALL_TIMEOUT,
  installProject,
  lockedVersions,
  type Project,
} from "../../support/packed.js";
import { openShop, postgres, postgresTest, testDatabase } from "../../support/shop.js";

const timeout = INSTALL_TIMEOUT;

let installed: Project;
beforeAll(async () => {
  if (!postgres) return;
  const tools = ["drizzle-kit", "tsx", "typescript", "@types/node", "@types/pg"];
  installed = await installProject(await lockedVersions("drizzle-orm", "pg", "zod", ...tools));
  return () => installed.remove();
}, timeout);

const SCHEMA_BEFORE = `
import { integer, pgSchema, pgTable, serial, text } from "drizzle-orm/pg-core";
export const orders = pgTable("orders", { id: serial().primaryKey(), email: text().notNull() });
`;

interface AppOptions {
  /** More of the schema, from before the queue came. */
  before?: string;
  casing?: string;
  schemaFilter?: string[];
}

/** An app with one applied migration and one order, which knows nothing of the queue yet. */
async function existingApp({ before = "", casing, schemaFilter }: AppOptions = {}) {
  const url = await testDatabase({ empty: true });
  const config = {
    dialect: "postgresql",
    schema: "./schema.ts",
    casing,
    schemaFilter,
    dbCredentials: { url },
  };
  const app = await installed.child({
    "package.json": '{ "type": "module" }',
    "schema.ts": SCHEMA_BEFORE + before,
    "drizzle.config.ts": `export default ${JSON.stringify(config)};`,
    "db.ts": `import { drizzle } from "drizzle-orm/node-postgres";
      const connection = { connectionString: ${JSON.stringify(url)}, allowExitOnIdle: true };
      export const db = drizzle({ connection, ...${JSON.stringify({ casing })} });`,
  });
  app.variables.DATABASE_URL = url;
  const query = (text: string) =>
    withClient(url, async (client) => (await client.query(text)).rows);

  // drizzle-kit exits with 0 after most errors, so tests check its words.
  const kit = (command: string) => app.run("drizzle-kit", [command]);
  const migrate = async () => {
    expect(await kit("generate")).toContain("Your SQL migration file");
    expect(await kit("migrate")).toContain("migrations applied successfully");
  };
  const expectNoDiff = async () => {
    expect(await kit("generate")).toContain("No schema changes");
    expect(await kit("push")).toContain("No changes detected");
  };

  await migrate();
  await query("insert into orders (email) values ('first@example.com')");
  return { app, query, kit, migrate, expectNoDiff };
}

describe("the README's quick start", { timeout }, () => {
  postgresTest("compiles, migrates and runs", async () => {
    const { app, query, migrate, expectNoDiff } = await existingApp();
    await app.write({ ...filesOf("docs/getting-started.md"), ...filesOf("README.md") });
    await app.run("tsc", ["--init"]);
    await app.run("tsc", ["--noEmit", "--types", "node"]);

    await expect(app.run("tsx", ["checkout.ts"])).rejects.toThrow("npx drizzle-jobs migrate");
    await migrate();
    await expectNoDiff();
    await app.run("tsx", ["checkout.ts"]);

    const worker = spawn("node", ["--import", "tsx", "worker.ts"], {
      cwd: app.folder,
      env: app.env(),
    });
    onTestFinished(() => void worker.kill("SIGKILL"));
    const closed = once(worker, "close");
    const [line] = await Promise.race([once(worker.stdout, "data"), closed]);
    expect(String(line)).toBe("Sending the receipt for order 3\n"); // the failed checkout took id 2
    await eventually(async () =>
      expect(await query("select status from jobs")).toEqual([{ status: "completed" }]),
    );
    worker.kill("SIGTERM");
    expect(await closed).toEqual([0, null]);

    expect(await app.run("tsx", ["history.ts"])).toMatch(
      /ada@example.com[\s\S]*send-receipt[\s\S]*completed/,
    );
    expect(await query("select email from orders order by id")).toEqual([
      { email: "first@example.com" },
      { email: "ada@example.com" },
    ]);
  });
});

postgresTest("the approval guide works from an empty folder", { timeout }, async () => {
  const app = await installed.child({
    "package.json": '{ "type": "module" }',
    ...filesOf("docs/getting-started.md"),
    ...filesOf("docs/approval.md"),
  });
  const url = await testDatabase({ empty: true });
  app.variables.DATABASE_URL = url;
  await app.run("tsc", ["--init"]);
  await app.run("tsc", ["--noEmit", "--types", "node"]);
  await app.run("drizzle-kit", ["generate"]);
  await app.run("drizzle-jobs", ["migrate"]);

  const worker = spawn("node", ["--import", "tsx", "worker.ts"], {
    cwd: app.folder,
    env: app.env(),
  });
  onTestFinished(() => void worker.kill("SIGKILL"));
  const lines = createInterface(worker.stdout)[Symbol.asyncIterator]();
  const nextLine = async () => (await lines.next()).value;

  await app.run("tsx", ["submit.ts"]);
  expect(await nextLine()).toBe("Please review expense 1");
  await expect
    .poll(() => app.run("tsx", ["waiting.ts", "1"]), { timeout: 30_000 })
    .toMatch(/^Waiting for decision until 20/);
  expect(await app.run("tsx", ["decide.ts", "1", "yes"])).toBe("Sent\n");
  expect(await nextLine()).toBe("Expense 1 is approved");
  expect(await app.run("tsx", ["decide.ts", "1", "no"])).toMatch("No review is open");

  await app.run("tsx", ["submit.ts", "2s"]);
  expect([await nextLine(), await nextLine()]).toEqual([
    "Please review expense 2",
    "Expense 2 is expired",
  ]);
  const { rows } = await withClient(url, (client) =>
    client.query("select status from expenses order by id"),
  );
  expect(rows).toEqual([{ status: "approved" }, { status: "expired" }]);
});

postgresTest("the relations for Drizzle 1.0 in the docs compile and run", { timeout }, async () => {
  const others = await lockedVersions("pg", "tsx", "typescript", "@types/node", "@types/pg");
  const app = await installProject({ ...others, "drizzle-orm": "1.0.0-rc.6" });
  onTestFinished(() => app.remove());
  const [relations] = codeBlocks("docs/joins.md", "ts").filter(({ tag }) => tag === "drizzle-1.0");
  await app.write({
    "schema.ts": filesOf("README.md")["schema.ts"],
    "relations.ts": `${relations.code}\nawait db.$client.end();`,
  });
  await app.run("tsc", ["--init"]);
  await app.run("tsc", ["--noEmit", "--types", "node"]);

  const { url, db, queue } = await openShop();
  await db.insert(orders).values({ customer: "Ada", totalCents: 1 });
  await db.execute("alter table orders rename customer to email"); // as the README has it
  const ship = queue.define("ship", { link: () => ({ orderId: 1 }) });
  await ship.enqueue(db);
  await queue.fail(db, (await ship.claim(db))[0], new Error("No van"));
  expect(await app.run("tsx", ["relations.ts"], { DATABASE_URL: url })).toBe("[ 'No van' ]\n");
});

const OTHERS =
  "jobAttempts, jobLimits, jobSchedules, jobSteps, jobMessages, jobChunks, jobParks, jobWorkers, jobReceipts";
const TABLES = `const { jobs, ${OTHERS} }`;
const ORDER_ID = 'columns: { orderId: integer("order_id").references(() => orders.id) }';
const LINK = "link: () => ({ orderId: 1 })";

const LAYOUTS = [
  { name: "the stock tables", schema: 'export * from "drizzle-jobs/schema";', table: "jobs" },
  {
    name: "the stock tables beside a `jobs` with the app's columns",
    schema: `export * from "drizzle-jobs/schema";
      export const { jobs } = jobTables({ ${ORDER_ID} });`,
    link: LINK,
    table: "jobs",
  },
  {
    name: "a prefix, beside the app's own jobs table",
    before: 'export const jobs = pgTable("jobs", { id: serial().primaryKey(), title: text() });',
    schema: `export const { jobs: queueJobs, ${OTHERS} } =
      jobTables({ prefix: "queue_", ${ORDER_ID} });`,
    tables: "{ ...schema, jobs: schema.queueJobs }",
    link: LINK,
    table: "queue_jobs",
  },
  {
    name: "a pgSchema",
    schemaFilter: ["public", "queue"],
    schema: `export const queueSchema = pgSchema("queue");
      export ${TABLES} = jobTables({ schema: queueSchema, ${ORDER_ID} });`,
    link: LINK,
    table: "queue.jobs",
  },
  {
    name: "an unnamed column under casing",
    casing: "snake_case",
    schema: `export ${TABLES} = jobTables({ columns: { orderId: integer().references(() => orders.id) } });`,
    link: LINK,
    table: "jobs",
  },
];

describe.for(LAYOUTS)("with $name", { timeout }, (layout) => {
  const { before = "", schema, tables = "schema", link = "", table } = layout;
  const files = {
    "schema.ts": `import { jobTables } from "drizzle-jobs";${SCHEMA_BEFORE}${before}\n${schema}`,
    "run.ts": `import { createQueue } from "drizzle-jobs";
      import { db } from "./db.js";
      import * as schema from "./schema.js";
      const queue = createQueue(${tables});
      const greet = queue.define("greet", { ${link} });
      await db.transaction((tx) => greet.enqueue(tx, "hello"));
      await queue.worker(db).handle(greet, () => {}).drain();`,
  };
  const done = [{ payload: "hello", status: "completed", ...(link && { order_id: 1 }) }];

  postgresTest("a migration applies with no second diff, and so does a push", async () => {
    const { app, query, kit, migrate, expectNoDiff } = await existingApp(layout);
    const runJob = async () => {
      await app.run("node", ["--import", "tsx", "run.ts"]);
      expect(await query(`select * from ${table}`)).toMatchObject(done);
      const keys = await query(`
        select confdeltype as action from pg_constraint
        where confrelid = '${table}'::regclass order by conname`);
      // The keys of attempts, chunks, messages and steps cascade, and that of a watched child is set to null.
      expect(keys.map(({ action }) => action)).toEqual(["c", "c", "c", "c", "n"]);
    };
    await app.write(files);
    await migrate();
    await expectNoDiff();
    await runJob();

    await query("drop schema if exists queue, public cascade; create schema public");
    expect(await kit("push")).toContain("Changes applied");
    expect(await kit("push")).toContain("No changes detected");
    await query("insert into orders (email) values ('first@example.com')");
    await runJob();
  });
});
