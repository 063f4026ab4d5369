import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { migrateShop, withClient } from "../../support/databases.js";
import { eventually } from "../../support/events.js";
import { pgbouncerProgram, startPgbouncer } from "../../support/pgbouncer.js";
import { PostgresServer, postgresBin } from "../../support/postgres-server.js";
import { postgresTest, testDatabase } from "../../support/shop.js";
import { useApps } from "../app.js";

const { openApp, appOn } = useApps();

/** The exit code, and the findings that are not fine, each as one line. */
async function doctor({ run }, ...flags: string[]) {
  const { code, stdout } = await run("doctor", "--json", ...flags);
  const findings = JSON.parse(stdout).findings.filter(({ level }) => level !== "ok");
  const lines = findings.map(({ level, check, summary }) => `${level} ${check}: ${summary}`);
  return { code, lines, fixes: findings.flatMap(({ fix }) => fix ?? []) };
}

const matching = (...patterns: RegExp[]) => patterns.map((it) => expect.stringMatching(it));

postgresTest("a healthy queue passes", async () => {
  const { db, task, run } = await openApp();
  await task.enqueue(db);
  const { code, stdout } = await run("doctor", "--tolerance", "1h");
  expect(code).toBe(0);
  expect(stdout).toMatch(/^(✓ .*\n){12}\n0 problems, 0 warnings\.\n$/);
});

postgresTest("missing migrations: no tables, or no column of the app's", async () => {
  const empty = await doctor(await appOn(await testDatabase({ empty: true })));
  expect(empty).toMatchObject({ code: 1, fixes: matching(/drizzle-jobs migrate/) });
  expect(empty.lines).toEqual(
    matching(/^problem migrations.*"jobs"/, ...Array(7).fill(/^skipped/)),
  );

  const app = await openApp();
  await app.db.execute(sql`alter table jobs drop column order_id`);
  expect((await doctor(app)).lines[0]).toMatch(/^problem migrations.*order_id does not exist/);
});

postgresTest("an index that was dropped, and one whose build failed", async () => {
  const app = await openApp();
  await app.db.execute(sql`drop index jobs_pending_idx, jobs_unique_key_idx`);
  await app.db.insert(jobs).values(Array(2).fill({ name: "task", payload: 1, uniqueKey: "twin" }));
  const build = sql`create unique index concurrently jobs_unique_key_idx on jobs (name, unique_key)`;
  await expect(app.db.execute(build)).rejects.toThrow();

  const { code, lines, fixes } = await doctor(app);
  expect(code).toBe(1);
  expect(lines).toEqual(
    matching(/jobs_pending_idx is missing/, /jobs_unique_key_idx is not valid/),
  );
  await app.db.delete(jobs);
  await app.db.execute(sql.raw(fixes[0]));
  expect((await doctor(app)).lines).toHaveLength(1);
});

postgresTest(
  "jobs that nobody works, told from those that are paused, behind or limited",
  async () => {
    const app = await openApp();
    const { db, queue, task } = app;
    const [busy, paused, inLine, crashed] = ["busy", "paused", "in-line", "crashed"].map((name) =>
      queue.define(name),
    );
    const limited = queue.define("limited", { limit: { rate: { max: 1, per: "1h" } } });
    for (const one of [task, busy, paused, limited]) await one.enqueueMany(db, [1, 2]);
    await crashed.enqueue(db);
    await crashed.claim(db, { lease: 1 });
    await busy.claim(db, { lease: "1h" });
    await queue.complete(db, (await limited.claim(db))[0]);
    await paused.pause(db);
    await inLine.enqueue(db, 1, { fifoKey: 1 });

    const { code, lines } = await doctor(app, "--tolerance", "1ms");
    expect(code).toBe(1);
    expect(lines.filter((line) => line.includes(" workers: "))).toEqual(
      matching(
        /^warning.*"busy" is .* behind, with 1 due.* are busy/,
        /^warning.*"limited" is .* limit of 1 job in 1h\. The next can start/,
        /^warning.*while "paused" is paused/,
        /^problem.*"task" is .* with 2 due.*No worker has been seen to handle "task"/,
        /^problem.*"crashed": 1 job lost a worker/,
        /^problem.*"in-line": none has checked/,
      ),
    );
  },
);

postgresTest("a transaction that holds back vacuum, without its query", async () => {
  const app = await openApp();
  await withClient(app.url, async (client) => {
    client.on("error", () => {});
    await client.query("set application_name = 'report'; begin isolation level repeatable read");
    await client.query("select 'a secret' from orders");

    const found = await doctor(app, "--tolerance", "100ms");
    expect(found).toMatchObject({ code: 1, lines: matching(/"report", idle in transaction/) });
    expect(JSON.stringify(found)).not.toContain("secret");
    expect(found.fixes).toEqual([`select pg_terminate_backend(${client.processID});`]);
    expect((await doctor(app, "--tolerance", "1h")).lines).toEqual([]);
  });
});

postgresTest("bloat: autovacuum off, dead rows, and then empty space", async () => {
  const app = await openApp();
  await withClient(app.url, (client) =>
    client.query(`
      alter table jobs set (autovacuum_enabled = off);
      insert into jobs (name, payload, run_at)
      select repeat('n', 200), '1', 'infinity' from generate_series(1, 80000);
      delete from jobs where id % 1000 <> 0`),
  );
  await eventually(async () => {
    const { rows } = await app.db.execute(
      sql`select pg_stat_get_dead_tuples('jobs'::regclass)::int n`,
    );
    expect(rows[0].n).toBeGreaterThan(0);
  });
  const applyFixes = async ({ fixes }) => {
    for (const fix of fixes.toReversed()) await app.db.execute(sql.raw(fix));
  };

  const dead = await doctor(app);
  expect(dead.lines).toEqual(
    matching(/^problem.*Autovacuum is off/, /^warning.* 79,920 dead rows/),
  );
  await applyFixes(dead);
  const sparse = await doctor(app);
  expect(sparse.lines.sort()).toEqual(
    matching(/index jobs_pending_idx takes \d+ MB/, /table jobs takes \d+ MB for about 80 rows/),
  );
  await applyFixes(sparse);
  expect(await doctor(app)).toMatchObject({ code: 0, lines: [] });
});

test.skipIf(!postgresBin() || !pgbouncerProgram())(
  "a pooler that swallows LISTEN, and a prepared transaction",
  async () => {
    const server = await PostgresServer.create({ fsync: "off", max_prepared_transactions: 1 });
    onTestFinished(() => server.remove());
    await migrateShop(server.url());
    const through = async (mode: string) => {
      const pooler = await startPgbouncer(server, mode);
      onTestFinished(() => pooler.remove());
      return doctor(await appOn(pooler.url));
    };
    expect(await through("transaction")).toMatchObject({
      code: 0,
      lines: matching(/^warning.*pooler/),
    });
    expect(await through("session")).toMatchObject({ code: 0, lines: [] });

    await withClient(server.url(), (client) => client.query("begin; prepare transaction 'it''s'"));
    const { fixes } = await doctor(await appOn(server.url()), "--tolerance", "100ms");
    expect(fixes).toEqual(["rollback prepared 'it''s';"]);
  },
);
