import { describe, expect, onTestFinished, test } from "vitest";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { withClient } from "../support/databases.js";
import { pgbouncerProgram, startPgbouncer } from "../support/pgbouncer.js";
import { postgresBin } from "../support/postgres-server.js";
import { postgresTest, testDatabase } from "../support/shop.js";
import { synchronousStandby } from "../support/standby.js";
import type { AppOptions } from "./app.js";
import { logs, openScene, ownServer, proxyTo, serverTest } from "./scene.js";

const pgbouncerTest = test.skipIf(!postgresBin() || !pgbouncerProgram());

/** Two workers with default options complete jobs, retry one, and recover one. */
async function expectUsualResults(app: Partial<AppOptions>) {
  const { enqueue, enqueueMany, startWorker, allCreditedOnce, states, query } =
    await openScene(app);
  const abandoned = await enqueue("credit");
  await query("update jobs set status = 'processing', attempt = 1, locked_at = now()");
  const workers = await Promise.all([startWorker(), startWorker()]);

  const first = await enqueueMany("credit", 50);
  const retried = await enqueue("fail once");
  await allCreditedOnce([abandoned, ...first, retried]);
  const second = await enqueueMany("credit", 50);
  await allCreditedOnce(second);

  const attempts = (await states([abandoned, retried, ...first, ...second])).map(
    (is) => is.attempt,
  );
  expect(attempts.filter((attempt) => attempt !== 1)).toEqual([2, 2]);
  for (const worker of workers) expect(await worker.kill("SIGTERM")).toMatchObject({ code: 0 });
  expect(
    logs(...workers).filter((line) => !/had lost its worker|: Error: once/.test(line)),
  ).toEqual([]);
}

async function serializableDatabase() {
  const url = await testDatabase();
  const name = new URL(url).pathname.slice(1);
  await withClient(url, (client) =>
    client.query(`alter database ${name} set default_transaction_isolation = serializable`),
  );
  return url;
}

describe.for(POOLED_DRIVERS)("on %s, the results are the same", (driver) => {
  pgbouncerTest("behind PgBouncer in transaction mode", async () => {
    const pgbouncer = await startPgbouncer(await ownServer());
    onTestFinished(() => pgbouncer.remove());
    await expectUsualResults({ driver, url: pgbouncer.url });
    expect(pgbouncer.warnings()).toEqual([]);
  });

  postgresTest("with serializable as the default isolation", async () => {
    await expectUsualResults({ driver, url: await serializableDatabase() });
  });
});

pgbouncerTest("behind PgBouncer in session mode, a worker still gets notifications", async () => {
  const pgbouncer = await startPgbouncer(await ownServer(), "session");
  onTestFinished(() => pgbouncer.remove());
  const { startWorker, enqueue } = await openScene({ url: pgbouncer.url });
  const proxy = await proxyTo(pgbouncer.url);
  const worker = await startWorker({ url: proxy.url });

  const notified = proxy.next("reply", /drizzle_jobs:jobs\0return\0/);
  const id = await enqueue("return");
  await notified;
  await worker.message("completed", { id });
  expect(pgbouncer.warnings()).toEqual([]);
});

describe("the results are the same", () => {
  serverTest("through withReplicas, with a replica that has stopped replaying", async () => {
    const primary = await ownServer();
    const replica = await synchronousStandby(primary);
    onTestFinished(() => replica.remove());
    await withClient(replica.url(), (client) => client.query("select pg_wal_replay_pause()"));
    await expectUsualResults({ url: primary.url(), replicaUrl: replica.url() });
  });

  postgresTest("with a query cache that keeps every read", async () => {
    await expectUsualResults({ cache: true });
  });

  postgresTest("with snake_case casing", async () => {
    await expectUsualResults({ casing: "snake_case" });
  });

  postgresTest("with camelCase casing", async () => {
    const url = await testDatabase();
    await withClient(url, (client) =>
      client.query('alter table jobs rename order_id to "orderId"'),
    );
    await expectUsualResults({ url, casing: "camelCase" });
  });
});

postgresTest(
  "under serializable, four workers drain together and log nothing",
  { timeout: 180_000 },
  async () => {
    const { enqueueMany, startWorker, query } = await openScene({
      url: await serializableDatabase(),
    });
    await enqueueMany("return", 2_500);
    await enqueueMany("credit", 500);
    const drivers = [...POOLED_DRIVERS, ...POOLED_DRIVERS];
    const workers = await Promise.all(
      drivers.map((driver) => startWorker({ driver, drain: true })),
    );
    for (const worker of workers) worker.send("drain");

    for (const worker of workers) expect(await worker.exited).toMatchObject({ code: 0 });
    expect(logs(...workers)).toEqual([]);
    expect(await query("select status, attempt, count(*)::int from jobs group by 1, 2")).toEqual([
      { status: "completed", attempt: 1, count: 3_000 },
    ]);
    const [{ commits, conflicts }] = await query(`
      select xact_commit::int as commits, xact_rollback::int as conflicts
      from pg_stat_database where datname = current_database()`);
    expect(conflicts).toBeLessThan(commits);
    for (const worker of workers) expect(worker.messages("completed").length).toBeGreaterThan(0);
  },
);
