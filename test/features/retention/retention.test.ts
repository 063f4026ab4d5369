import { setTimeout } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobAttempts, jobs } from "../../../examples/shop/schema.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { allJobs } from "../../support/queue-checks.js";
import { openShop, postgresTest, type ShopDb } from "../../support/shop.js";

const addHistory = (db: ShopDb, count: number, status = "completed", age = "2 days") =>
  db.execute(sql`
    insert into jobs (name, payload, status, created_at, finished_at)
    select 'sync', to_jsonb(${age}::text), ${status}, '2000-01-01', now() - ${age}::interval
    from generate_series(1, ${count}::int)`);

test.for([
  [undefined, "completed 2 days,failed 2 days,cancelled 2 days,completed 1 hour"],
  ["1d", "completed 1 hour"],
  [{ completed: "1m", failed: "7d" }, "failed 2 days,cancelled 2 days"],
] as const)("retention %o keeps: %s", async ([retention, kept]) => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync", { retention });
  await sync.enqueue(db, null, { delay: "1h" });
  for (const status of ["completed", "failed", "cancelled"]) await addHistory(db, 1, status);
  await addHistory(db, 1, "completed", "1 hour");
  await worker()
    .handle(sync, () => {})
    .drain();

  const [unfinished, ...history] = await allJobs(db);
  expect(unfinished.status).toBe("pending");
  expect(history.map((job) => `${job.status} ${job.payload}`).join()).toBe(kept);
});

test("a long history is deleted in batches of at most 1,000", async () => {
  const { db, queue, worker } = await openShop();
  await addHistory(db, 2_500);
  await db.execute(sql`create table deletions (transaction text)`);
  await db.execute(sql`
    create function note() returns trigger language plpgsql
    as 'begin insert into deletions values (pg_current_xact_id()); return null; end'`);
  await db.execute(
    sql`create trigger note after delete on jobs for each row execute function note()`,
  );
  await worker()
    .handle(queue.define("sync", { retention: "1d" }), () => {})
    .start();

  await eventually(async () => expect(await db.$count(jobs)).toBe(0));
  const { rows } = await db.execute(
    sql`select count(*)::int from deletions group by transaction order by 1`,
  );
  expect(rows.map((row) => row.count)).toEqual([500, 1_000, 1_000]);
});

test("a running worker deletes a job, with its attempts, once its time is up", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync", { retention: "50ms", maxAttempts: 1 });
  const running = worker({ pollInterval: 25 }).handle(sync, () => Promise.reject("Offline"));
  await running.start();
  await Promise.all([nextEvents(running, "failed"), sync.enqueue(db)]);

  await eventually(async () => expect(await db.$count(jobs)).toBe(0));
  expect(await db.$count(jobAttempts)).toBe(0);
});

test("a drain that cannot delete history logs that, and still resolves", async () => {
  const { db, queue, worker, logs } = await openShop();
  await addHistory(db, 1);
  await db.execute(sql`create table audits (job_id bigint references jobs)`);
  await db.execute(sql`insert into audits values (1)`);
  await worker()
    .handle(queue.define("sync", { retention: "1d" }), () => {})
    .drain();
  expect(logs).toEqual([expect.stringMatching(/could not .*foreign key .*audits/)]);
});

postgresTest("a job that starts while a drain deletes history is not cut short", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync", { retention: "1d" });
  await addHistory(db, 1);
  const finish = gate();
  const running = worker({ pollInterval: 20 }).handle(sync, () => finish.opened);

  await db.execute(sql`
    create table go ();
    create function stall() returns trigger language plpgsql as $$ begin
      while not exists (select from go) loop perform pg_sleep(0.01); end loop;
      return null;
    end $$;
    create trigger stall after delete on jobs for each row execute function stall()`);
  const drained = running.drain();
  const stalled = sql`
    select from pg_stat_activity where datname = current_database() and wait_event = 'PgSleep'`;
  await eventually(async () => expect((await db.execute(stalled)).rowCount).toBe(1));
  await Promise.all([nextEvents(running, "started"), sync.enqueue(db)]);
  await db.execute(sql`insert into go default values`);
  await eventually(async () => expect(await allJobs(db)).toHaveLength(1));
  await Promise.race([drained, setTimeout(100)]);
  finish.open();
  await drained;
  expect(await allJobs(db)).toMatchObject([{ status: "completed" }]);
});
