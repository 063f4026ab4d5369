// `drizzle-jobs migrate` on files that have the app's own statements in them, and on bad input.
import { expect, test } from "vitest";
import { splitStatements } from "../../../src/cli/migrate/statements.js";
import { eventually } from "../../support/events.js";
import { postgresTest } from "../../support/shop.js";
import { useApps } from "../app.js";
import { BREAK, SHOP, session, UPGRADE, useMigrations } from "./support.js";

const appWith = useMigrations();
const { folderWith, openApp } = useApps();

const NOTE = 'ALTER TABLE "orders" ADD COLUMN "note" text;';

postgresTest("it migrates an empty database, and Drizzle then finds nothing to do", async () => {
  const app = await appWith(SHOP.slice(1));
  await app.query("drop schema public, drizzle cascade; create schema public");
  expect(await app.json("migrate")).toEqual({ applied: SHOP.length });
  await app.byDrizzle();
  await app.expectMigrated();
});

postgresTest.for([
  [
    "has no breakpoints",
    [UPGRADE.replaceAll("--> statement-breakpoint", ""), `-- Ours; too\n${NOTE}`],
  ],
  [
    "makes the type of a new column on jobs",
    [
      `CREATE TYPE "public"."tier" AS ENUM('free', 'paid');`,
      'ALTER TABLE "jobs" ADD COLUMN "tier" "tier";',
      'CREATE INDEX "jobs_by_tier_idx" ON "jobs" USING btree ("tier") WHERE "jobs"."tier" is not null;',
    ],
  ],
  [
    "gives an indexed column's name to another",
    [
      'ALTER TABLE "jobs" RENAME COLUMN "order_id" TO "sale_id";',
      'ALTER TABLE "jobs" RENAME COLUMN "progress" TO "order_id";',
      'CREATE INDEX "jobs_other_idx" ON "jobs" USING btree ("order_id");',
    ],
  ],
  [
    "drops a link column, and adds an index",
    [
      'ALTER TABLE "jobs" DROP CONSTRAINT "jobs_order_id_orders_id_fk";',
      'DROP INDEX "jobs_by_order_id_idx";',
      'CREATE INDEX "jobs_other_idx" ON "jobs" USING btree ("name");',
      'ALTER TABLE "jobs" DROP COLUMN "order_id";',
    ],
  ],
  [
    "mends rows before it adds a unique index",
    [
      "insert into jobs (name, payload) values ('task', '2');",
      "update jobs set attempt = id;",
      'CREATE UNIQUE INDEX "jobs_other_idx" ON "jobs" USING btree ("attempt");',
    ],
  ],
  [
    "has IF NOT EXISTS for an index that is there",
    [
      'CREATE INDEX IF NOT EXISTS "jobs_by_order_id_idx" ON "jobs" ("order_id") WHERE order_id is not null;',
    ],
  ],
] as const)(
  "a file that %s gives what Drizzle gives, with its builds concurrent",
  async ([, statements]) => {
    const app = await appWith([statements.join(BREAK)]);
    expect((await app.migrates()).stderr).toContain("Building the index");
  },
);

postgresTest("a slow statement of the app's holds no lock on the queue", async () => {
  const slow = "UPDATE orders SET note = (select 'x' from wait_for_test());";
  const app = await appWith([[NOTE, slow, UPGRADE].join(BREAK)]);
  await app.query(`
    create sequence go;
    create function wait_for_test() returns void language plpgsql as
      'begin while not (select is_called from go) loop perform pg_sleep(0.02); end loop; end'`);
  const run = app.start("migrate");
  const sleeping =
    "select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'";
  await eventually(async () => expect(await app.query(sleeping)).toHaveLength(1));

  const other = await session(app.url);
  await other("begin; lock table jobs nowait; rollback; select nextval('go')");
  expect((await run.ended).code).toBe(0);
  expect(await app.query("select distinct note from orders")).toEqual([{ note: "x" }]);
});

postgresTest(
  "one that would hold such a lock is refused, and can go into a file of its own",
  async () => {
    const guard = 'ALTER TABLE "jobs" ENABLE ROW LEVEL SECURITY;';
    const slow = "UPDATE orders SET paid = pg_sleep(0.5) is null;";
    const app = await appWith([[UPGRADE, guard, slow].join(BREAK)]);
    const { code, stderr } = await app.run("migrate");
    expect(code).toBe(1);
    expect(stderr).toMatch(/lock "public"."jobs", and take over.*UPDATE orders.*later migration/s);
    await app.setPending([[UPGRADE, guard].join(BREAK), slow]);
    await app.migrates();
  },
);

postgresTest(
  "the app's statements fail together, and a run goes on once they are mended",
  async () => {
    const app = await appWith([[NOTE, UPGRADE, "UPDATE orders SET paid = null;"].join(BREAK)]);
    const { code, stderr } = await app.run("migrate");
    expect(code).toBe(1);
    expect(stderr).toMatch(/Could not apply step_1: null value in column "paid"/);
    await expect(app.query("select note from orders")).rejects.toMatchObject({ code: "42703" });
    expect(await app.query("select from drizzle.__drizzle_migrations")).toHaveLength(1);

    await app.setPending([[NOTE, UPGRADE].join(BREAK)]);
    expect((await app.migrates()).stderr).not.toContain("Building");
  },
);

postgresTest(
  "a unique index that the rows do not allow leaves the old one, and no invalid one",
  async () => {
    const rebuild =
      'DROP INDEX "jobs_unique_key_idx"; CREATE UNIQUE INDEX "jobs_unique_key_idx" ON "jobs" ("name");';
    const app = await appWith([rebuild]);
    await app.query("insert into jobs (name, payload) values ('task', '2')");
    const { code, stderr } = await app.run("migrate");
    expect(code).toBe(1);
    expect(stderr).toContain("(name)=(task) is duplicated");
    await app.setPending([]);
    await app.expectMigrated();
  },
);

postgresTest("a constraint on jobs is checked before the journal has its migration", async () => {
  const app = await appWith(['ALTER TABLE "jobs" ADD CONSTRAINT "tried" CHECK (attempt > 0);']);
  expect(await app.run("migrate")).toMatchObject({
    code: 1,
    stderr: expect.stringMatching(/Checking the constraint tried.*violated/s),
  });
  await app.query("update jobs set attempt = 1");
  expect((await app.migrates()).stdout).toBe("Applied 1 migration.\n");
});

postgresTest("`doctor` leads from an unfinished migration to the command", async () => {
  const app = await openApp();
  await app.db.execute("create index dj_new_0123 on jobs (name)");
  const { code, stdout } = await app.run("doctor");
  expect(code).toBe(1);
  expect(stdout).toMatch(/was interrupted.*npx drizzle-jobs migrate/s);
});

test.for([
  [undefined, /There is no drizzle.config.ts/],
  [{ queue: {}, db: {} }, /reads drizzle-kit's config/],
  [{ dialect: "postgresql", dbCredentials: { url: "" } }, /have no url/],
  [{ dialect: "postgresql", driver: "pglite" }, /Run `npx drizzle-kit migrate`/],
] as const)("the config %j is refused", async ([config, message]) => {
  const app = await folderWith(config ? { "drizzle.config.json": JSON.stringify(config) } : {});
  expect(await app.run("migrate")).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(message),
  });
});

test("a semicolon ends a statement only where Postgres would end it", () => {
  const statements = [
    `select ';', ";", 'it''s;', E'\\';', e'a''\\';', date'\\', a$b$c`,
    "do $body$ begin perform $$;$$; end $body$",
    "create function f() returns int begin atomic select case when true then 1 end; end",
    "create rule r as on insert to t do (select 1; select 2)",
  ];
  const text = `-- it's; one\n${statements.join("; /* a; /* b; */ c; */\n")};`;
  expect(splitStatements([text, "\n"]).map(({ sql }) => sql)).toEqual(statements);
});
