// `drizzle-jobs migrate` on what each major version of drizzle-kit generates, for a queue with a prefix, a
// schema and row security, in an app whose own tables change too.
import { beforeAll, describe, expect } from "vitest";
import { session } from "../cli/migrate/support.js";
import {
  INSTALL_TIMEOUT,
  installProject,
  lockedVersions,
  type Project,
} from "../support/packed.js";
import { postgres, postgresTest, testDatabase } from "../support/shop.js";
import { definitions } from "./database.js";
import { libraryOf } from "./releases.js";

const IMPORTS = `
  import { sql } from "drizzle-orm";
  import { index, integer, pgPolicy, pgSchema, pgTable, text } from "drizzle-orm/pg-core";
  export const home = pgSchema("Back office");`;

const BEFORE = `${IMPORTS}
  import { jobTables } from "./release.js";
  export const orders = pgTable("orders", { id: integer().primaryKey() });
  export const { jobs, jobAttempts, jobLimits, jobSchedules } = jobTables({
    prefix: "Queue_", schema: home,
    columns: { orderId: integer("order_id").references(() => orders.id) },
  });`;

const AFTER = `${IMPORTS}
  import { jobTables } from "drizzle-jobs";
  export const orders = pgTable("orders", { id: integer().primaryKey(), note: text() }, (it) => [
    index("orders_note_idx").on(it.note),
  ]);
  export const invoices = pgTable("invoices", { id: integer().primaryKey() });
  export const {
    jobs, jobAttempts, jobLimits, jobSchedules, jobSteps, jobMessages, jobChunks, jobParks, jobWorkers, jobReceipts,
  } = jobTables({
    prefix: "Queue_", schema: home, rls: true,
    columns: {
      orderId: integer("order_id").references(() => orders.id),
      invoiceId: integer("invoice_id").references(() => invoices.id),
    },
  });
  export const onJobs = pgPolicy("all", { using: sql\`true\` }).link(jobs);
  export const onSteps = pgPolicy("all", { using: sql\`true\` }).link(jobSteps);`;

const CONFIG = `export default {
  dialect: "postgresql", schema: "./schema.js", out: "./db/changes",
  migrations: { schema: "public", table: "applied" },
  dbCredentials: { url: process.env.DATABASE_URL },
};`;

describe.for([
  ["0.31 on postgres.js", "postgres", {}],
  ["1.0 on pg", "pg", { "drizzle-orm": "1.0.0-rc.6", "drizzle-kit": "1.0.0-rc.6" }],
] as const)("drizzle-kit %s", { timeout: INSTALL_TIMEOUT }, ([, driver, versions]) => {
  let installed: Project;
  beforeAll(async () => {
    if (!postgres) return;
    const locked = await lockedVersions("drizzle-orm", "drizzle-kit", driver);
    installed = await installProject({ ...locked, ...versions });
    return () => installed.remove();
  }, INSTALL_TIMEOUT);

  postgresTest.for([
    ["0.1.0", 11],
    ["0.2.0", 2],
  ] as const)("from %s, the result is drizzle-kit's own", async ([version, builds]) => {
    const app = await installed.child({
      "package.json": '{ "type": "module" }',
      "drizzle.config.js": CONFIG,
      "release.js": libraryOf(version),
      "schema.js": BEFORE,
    });
    const [url, twin, fresh] = await Promise.all(
      [1, 2, 3].map(() => testDatabase({ empty: true })),
    );
    const kit = (command: string, DATABASE_URL = url) =>
      app.run("drizzle-kit", [command], { DATABASE_URL });
    const ours = (DATABASE_URL: string) => app.run("drizzle-jobs", ["migrate"], { DATABASE_URL });
    await kit("generate");
    await kit("migrate");
    await app.write({ "schema.js": AFTER });
    await kit("generate");

    const output = await ours(url);
    expect(output.match(/Building the index Queue_jobs_/g)).toHaveLength(builds);
    expect(output).toContain("Checking the constraint Queue_jobs_invoice_id");
    expect(await ours(fresh)).toContain("Applied 2 migrations");
    await kit("migrate");
    await kit("migrate", twin);
    expect(await ours(twin)).toContain("No migration is pending");

    const journal = async (at: string) =>
      (await session(at))("select to_jsonb(applied) - 'applied_at' from applied order by id");
    for (const migrated of [url, fresh]) {
      expect(await definitions(migrated)).toEqual(await definitions(twin));
      expect(await journal(migrated)).toEqual(await journal(twin));
    }
  });

  // Only drizzle-kit 1.0 has names in its journal, and a skipped test would fail CI.
  if (!("drizzle-kit" in versions)) return;
  postgresTest("it takes a journal that has no names yet, as 0.31 left it", async () => {
    const app = await installed.child({
      "package.json": '{ "type": "module" }',
      "drizzle.config.js": CONFIG,
      "db/changes/20250101000000_first/migration.sql": "create table first ();",
    });
    const url = await testDatabase({ empty: true });
    app.variables.DATABASE_URL = url;
    await app.run("drizzle-jobs", ["migrate"]);
    const query = await session(url);
    await query(
      "alter table applied drop name, drop applied_at; update applied set created_at = created_at + 123",
    );

    await app.write({
      "db/changes/20250102000000_second/migration.sql": "create table second ();",
    });
    expect(await app.run("drizzle-jobs", ["migrate"])).toContain("Applied 1 migration.");
    await app.run("drizzle-kit", ["migrate"]);
    expect(await query("select name from applied order by id")).toEqual([
      { name: "20250101000000_first" },
      { name: "20250102000000_second" },
    ]);
  });
});
