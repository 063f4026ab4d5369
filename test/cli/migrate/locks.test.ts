// `drizzle-jobs migrate` beside other transactions, beside itself, and after its own death.
import { describe, expect, onTestFinished, test, vi } from "vitest";
import { applyMigration } from "../../../src/cli/migrate/apply.js";
import { Journal } from "../../../src/cli/migrate/journal.js";
import { withClient } from "../../support/databases.js";
import { eventually } from "../../support/events.js";
import { pgbouncerProgram, startPgbouncer } from "../../support/pgbouncer.js";
import { PostgresServer, postgresBin } from "../../support/postgres-server.js";
import { postgresTest } from "../../support/shop.js";
import { BREAK, SHOP, session, UPGRADE, useMigrations } from "./support.js";

const appWith = useMigrations();

const ENQUEUE = "insert into jobs (name, payload) values ('task', '1')";
const HOLDS_KEY = "unique_key is not null and (finished_at is null or throttled_until is not null)";

/** A change that a later release might make: the unique keys' index gets another name. */
const NEW_KEY_INDEX = [
  'DROP INDEX "jobs_unique_key_idx";',
  `CREATE UNIQUE INDEX "jobs_key_idx" ON "jobs" USING btree ("unique_key","name") WHERE ${HOLDS_KEY};`,
].join(BREAK);

/** What the app does, on a connection that fails as soon as it has to wait for a lock. */
async function expectNoWait(url: string) {
  const query = await session(url);
  await query("set lock_timeout = 1");
  await query(`${ENQUEUE}; select from jobs; delete from orders where id = 1`);
}

/** Opens a transaction with an old snapshot, which holds up any concurrent build of an index. */
async function holdUpBuilds(url: string) {
  const query = await session(url);
  await query("begin isolation level repeatable read; select 1");
  const watch = await session(url);
  return {
    end: () => query("commit"),
    builder: () =>
      eventually(async () => {
        const [{ pid }] = await watch(`
          select pid from pg_stat_progress_create_index
          where datname = current_database() and phase = 'waiting for old snapshots'`);
        return pid as number;
      }),
  };
}

describe("beside a long transaction", () => {
  postgresTest.for([
    ["a new column", [UPGRADE], "select from jobs"],
    ["a foreign key to jobs", [SHOP[6]], ENQUEUE],
    ["the drop of an index", ['DROP INDEX "jobs_lease_idx";'], "select from jobs"],
    [
      "the app's own change",
      ['ALTER TABLE "orders" ADD COLUMN "note" text;'],
      "select from orders",
    ],
  ] as const)("%s waits, and nothing waits behind it", async ([, pending, statement]) => {
    const app = await appWith([...pending]);
    const long = await session(app.url);
    const [{ pid }] = await long("select pg_backend_pid() as pid");
    await long(`begin; ${statement}`);

    const run = app.start("migrate");
    await run.printed(new RegExp(`Waiting for the transaction of process ${pid}`));
    await expectNoWait(app.url);
    await long("commit");
    expect((await run.ended).code).toBe(0);
    await app.expectMigrated();
  });

  postgresTest("it gives way to one that locks two tables in the other order", async () => {
    const both =
      'ALTER TABLE "orders" ADD COLUMN "note" text; ALTER TABLE "jobs" ENABLE ROW LEVEL SECURITY;';
    const app = await appWith([both]);
    const long = await session(app.url);
    await long(`begin; ${ENQUEUE}`);
    const run = app.start("migrate");
    await run.printed(/Waiting for the transaction/);
    await long("set local lock_timeout = 1; update orders set paid = true; commit");
    expect((await run.ended).code).toBe(0);
    await app.expectMigrated();
  });
});

postgresTest("the app goes on during a build, and a second run waits for the first", async () => {
  const app = await appWith([UPGRADE]);
  // A build has to outlast these.
  await app.query(`alter database ${new URL(app.url).pathname.slice(1)} set lock_timeout = 50`);
  const hold = await holdUpBuilds(app.url);
  const first = app.start("migrate");
  await hold.builder();
  const second = app.start("migrate");
  await second.printed(/Waiting for another run/);
  await expectNoWait(app.url);

  await hold.end();
  expect(await first.ended).toMatchObject({ code: 0, stdout: "Applied 1 migration.\n" });
  expect(await second.ended).toMatchObject({ code: 0, stdout: "No migration is pending.\n" });
  await app.expectMigrated();
});

describe("after kill -9 during a build", () => {
  async function killedApp(pending: string) {
    const app = await appWith([pending]);
    const hold = await holdUpBuilds(app.url);
    const run = app.start("migrate");
    const pid = await hold.builder();
    run.child.kill("SIGKILL");
    await run.ended;
    const endBuild = async () => {
      await app.query(`select pg_terminate_backend(${pid}, 30000)`);
      await hold.end();
      expect(await app.query("select from pg_index where not indisvalid")).toHaveLength(1);
    };
    return { ...app, hold, endBuild };
  }

  postgresTest("the next run waits for that build, and uses its index", async () => {
    const app = await killedApp(NEW_KEY_INDEX);
    const run = app.start("migrate");
    await run.printed(/Waiting for the last statement of an interrupted run/);
    await app.hold.end();
    expect(await run.ended).toMatchObject({
      code: 0,
      stderr: expect.not.stringMatching(/Building/),
    });
    await app.expectMigrated();
  });

  postgresTest("the next run replaces an invalid index", async () => {
    const app = await killedApp(UPGRADE);
    await app.endBuild();
    await app.migrates();
  });

  postgresTest("a run clears up after drizzle-kit has applied the migration instead", async () => {
    const app = await killedApp(NEW_KEY_INDEX);
    await app.endBuild();
    await app.byDrizzle();
    expect((await app.migrates()).stdout).toBe("No migration is pending.\n");
  });
});

postgresTest("it can die after any commit, and each key has one holder throughout", async () => {
  const link = [
    'CREATE TABLE "invoices" ("id" integer PRIMARY KEY);',
    'ALTER TABLE "jobs" ADD COLUMN "invoice_id" integer;',
    'ALTER TABLE "jobs" ADD CONSTRAINT "invoice_fk" FOREIGN KEY ("invoice_id") REFERENCES "invoices"("id");',
  ];
  const app = await appWith([[UPGRADE, NEW_KEY_INDEX, ...link].join(BREAK)]);
  const journal = { schema: "drizzle", table: "__drizzle_migrations" };
  const notes = vi.spyOn(process.stderr, "write").mockReturnValue(true);
  onTestFinished(() => notes.mockRestore());

  /** Runs the command's steps on a connection that ends with its first lasting change. False if none is left. */
  const advance = () =>
    withClient(app.url, async (client) => {
      let isDead = false;
      const connection = async (text: string) => {
        if (isDead) throw new Error("It has died.");
        const { rows } = await client.query(text);
        isDead = /commit$|concurrently|validate constraint/.test(text);
        return rows;
      };
      const opened = await Journal.open(connection, {
        credentials: {},
        folder: app.folder,
        journal,
      });
      const [next] = await opened.pending();
      if (!next) return false;
      await applyMigration(connection, opened, next).catch(({ message }) =>
        expect(message).toContain("It has died."),
      );
      return true;
    });

  let deaths = 0;
  while (await advance()) {
    expect(++deaths).toBeLessThan(60);
    const duplicate = await app.query(`
      insert into jobs (name, payload, unique_key) values ('task', '2', 'held')
      on conflict (name, unique_key) where ${HOLDS_KEY} do nothing returning id`);
    expect(duplicate).toEqual([]);
    const second = app.query(
      "insert into jobs (name, payload, fifo_key) values ('task', '2', 'held')",
    );
    await expect(second).rejects.toMatchObject({ code: "23505" });
  }
  expect(deaths).toBeGreaterThan(15);
  await app.expectMigrated();
});

test.skipIf(!postgresBin() || !pgbouncerProgram())(
  "it works behind a pooler, and does not wait for autovacuum to finish",
  async () => {
    const server = await PostgresServer.create({ fsync: "off", autovacuum_naptime: 1 });
    onTestFinished(() => server.remove());
    const pooler = await startPgbouncer(server);
    onTestFinished(() => pooler.remove());
    const app = await appWith([UPGRADE], pooler.url);
    // At this pace a vacuum of the table takes many minutes.
    await app.query(`
      alter table jobs set (autovacuum_vacuum_cost_delay = 100, autovacuum_vacuum_cost_limit = 1);
      insert into jobs (name, payload) select 'task', to_jsonb(repeat('x', 1000)) from generate_series(1, 20000)`);
    const vacuums = "select from pg_stat_activity where query ~ '^autovacuum: .*public.jobs$'";
    await eventually(async () => expect(await app.query(vacuums)).toHaveLength(1));

    expect(await app.run("migrate")).toMatchObject({ code: 0 });
    expect(await app.run("migrate")).toMatchObject({
      code: 0,
      stdout: "No migration is pending.\n",
    });
    await app.expectMigrated();
  },
);
