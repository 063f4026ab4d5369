// A worker cancels its own side of a deadlock, which takes rights that a role may lack.
import { createAdmin } from "drizzle-jobs/admin";
import { expect, onTestFinished } from "vitest";
import { examine } from "../../src/cli/doctor/examine.js";
import { findTables } from "../../src/schema/tables.js";
import { POOLED_DRIVERS } from "../support/app-pool.js";
import { deadlockWithJob } from "../support/deadlocks.js";
import { gate, nextEvents } from "../support/events.js";
import { poolOn } from "../support/pools.js";
import { FaultyProxy } from "../support/proxy.js";
import { ownServerTest, useOwnServer, WORKER_GRANTS } from "../support/roles.js";
import { rows } from "../support/rows.js";
import { connect } from "../support/shop.js";

const { openQueue } = useOwnServer();

/** `staff` logs in, and its sessions act as `worker`. */
async function openWithRoles() {
  const app = await openQueue();
  const database = new URL(app.url).pathname.slice(1);
  await app.db.execute(`
    create table accounts as select id, 0 as total from generate_series(1, 2) as id;
    ${WORKER_GRANTS} grant all on accounts to worker;
    alter role staff login; grant worker to staff; alter role staff set role = worker;
    alter database ${database} set deadlock_timeout = '3s'`);
  const logs: string[] = [];
  const log = (line) => logs.push(line);
  const workerOn = (db, options = {}) => {
    const worker = app.queue.worker(db, { logger: { warn: log, error: log }, ...options });
    onTestFinished(() => worker.stop({ grace: 0 }));
    return worker;
  };
  const url = Object.assign(new URL(app.url), { username: "staff" }).href;
  return { ...app, database, staffUrl: url, logs, workerOn };
}

const credit = async (tx, id) =>
  tx.execute(`update accounts set total = total + 1 where id = ${id}`);

ownServerTest.for(POOLED_DRIVERS)("under SET ROLE, a job gives way on %s", async (driver) => {
  const { url, db, task, staffUrl, workerOn, logs } = await openWithRoles();
  await task.enqueue(db);
  const [written, proceed] = [gate(), gate()];
  const roles = [];
  const pool = poolOn(driver, staffUrl).db;
  const worker = workerOn(pool).handle(task, (job) =>
    job.complete(async (tx) => {
      const found = await tx.execute("select current_user || ' ' || session_user as roles");
      roles.push((found.rows ?? found)[0].roles);
      await credit(tx, 1);
      written.open();
      await proceed.opened;
      await credit(tx, 2);
    }),
  );
  const completed = nextEvents(worker, "completed");
  await Promise.all([written.opened, worker.start()]);

  await deadlockWithJob({ url, db, credit, proceed });

  await completed;
  expect(await rows(db, "select total from accounts")).toEqual([{ total: 2 }, { total: 2 }]);
  expect(roles).toEqual(["worker staff", "worker staff"]);
  expect(logs).toEqual([]);
});

ownServerTest.for([
  ["pg", "stall"],
  ["postgres.js", "deliver, then stall"],
])("under SET ROLE, a transaction that goes silent on %s is given up", async ([driver, damage]) => {
  const { db, task, staffUrl, workerOn } = await openWithRoles();
  const proxy = await FaultyProxy.start(staffUrl);
  const worker = workerOn(poolOn(driver, proxy.url).db, { lease: 2_500 });
  onTestFinished(() => proxy.close());
  const stalled = proxy.next("request", /set status = 'completed'/, damage);
  const completed = nextEvents(worker, "completed");

  await task.enqueue(db);
  await worker.handle(task, (job) => job.complete((tx) => credit(tx, 1))).start();
  await stalled;
  expect(await completed).toMatchObject([{ attempt: 2 }]);
  await worker.stop();
});

ownServerTest.for([
  ["revoke execute on function pg_cancel_backend from public", /may not use pg_cancel_backend/],
  ["revoke select on pg_locks from public", /may not use pg_locks/],
  ["alter database $database set deadlock_timeout = 100", /deadlock_timeout is 100ms/],
  ["set session authorization worker", /logs in as postgres and then becomes worker/],
])("after %s, the start and doctor say that it cannot break deadlocks", async ([change, cause]) => {
  const app = await openWithRoles();
  const isOfSession = change.startsWith("set ");
  if (!isOfSession) await app.db.execute(change.replace("$database", app.database));
  const db = isOfSession
    ? connect(app.url, { onConnect: (client) => client.query(change) })
    : connect(app.staffUrl);
  const findings = async () => {
    const context = { db, admin: createAdmin(app.queue, db), tables: findTables(app.tables, true) };
    for await (const finding of examine({ ...context, tolerance: 600_000 }))
      if (finding.check === "giving-way") return finding;
  };

  await app
    .workerOn(db)
    .handle(app.task, () => {})
    .drain();
  expect(app.logs).toEqual([expect.stringMatching(cause)]);
  const { level, summary, fix } = await findings();
  expect([level, summary]).toEqual(["problem", expect.stringMatching(cause)]);
  if (!change.startsWith("revoke")) return;
  await app.db.execute(fix);
  expect((await findings()).level).toBe("ok");
});
