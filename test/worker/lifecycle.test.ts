import { setImmediate, setTimeout } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { aborted, eventually, gate, nextEvents } from "../support/events.js";
import {
  allAttempts,
  allJobs,
  errorOf,
  expireLeases,
  range,
  statuses,
} from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";

test("LISTEN wakes a worker whose next poll is an hour away", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  const running = worker({ pollInterval: "1h" }).handle(ping, () => {});
  await running.start();
  for (const _ of range(10)) {
    await Promise.all([nextEvents(running, "completed"), db.transaction((tx) => ping.enqueue(tx))]);
  }
  expect(await statuses(db)).toEqual(range(10).map(() => "completed"));
});

test("a delayed job starts when it falls due, not before, and needs no poll", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  const running = worker({ pollInterval: "1h" }).handle(ping, () => {});
  await running.start();
  await ping.enqueue(db, null, { delay: "1h", priority: 1 });
  await Promise.all([nextEvents(running, "completed"), ping.enqueue(db, null, { delay: 300 })]);

  const [later, due] = await allJobs(db);
  expect(later.status).toBe("pending");
  expect(Number(due.lockedAt)).toBeGreaterThanOrEqual(+due.runAt);
});

test("polling finds jobs that sent no notification", async () => {
  const { db, queue, worker } = await openShop();
  const ping = createQueue(schema, { notify: false }).define("ping");
  const running = worker({ pollInterval: 50 }).handle(queue.define("ping"), () => {});
  await running.start();
  await Promise.all([nextEvents(running, "completed"), ping.enqueue(db)]);
  await Promise.all([
    nextEvents(running, "completed"),
    db.execute(sql`insert into jobs (name, payload) values ('ping', '{}')`),
  ]);
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

test("drain runs what is due, abandoned jobs included, and can be called again", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  const running = worker().handle(ping, () => {});
  await running.drain();

  await ping.enqueueMany(db, range(2));
  await ping.claim(db);
  await expireLeases(db);
  await ping.enqueue(db, null, { delay: "1h" });
  await running.drain();
  expect(await statuses(db)).toEqual(["completed", "completed", "pending"]);
});

test("each of several drains waits for the running jobs, and a started worker runs on", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueueMany(db, range(30));
  const running = worker({ concurrency: 2 }).handle(ping, () => setImmediate());
  const drained = () => running.drain().then(() => statuses(db));
  const [first, second] = await Promise.all([drained(), drained(), running.start()]);
  expect([...new Set([...first, ...second])]).toEqual(["completed"]);

  await Promise.all([nextEvents(running, "completed"), ping.enqueue(db)]);
});

test("a worker creates nothing in the database, and changes no type parser", async () => {
  const { db, queue, worker } = await openShop();
  const catalogue = sql`
    select (select count(*) from pg_class) as classes, (select count(*) from pg_proc) as functions,
      (select count(*) from pg_trigger) as triggers, '{"a": 1}'::jsonb as json, 1.5 as numeric`;
  const before = await db.execute(catalogue);
  const ping = queue.define("ping");
  const running = worker().handle(ping, (job) => job.complete(() => {}));
  await Promise.all([nextEvents(running, "completed"), running.start(), ping.enqueue(db)]);
  expect((await db.execute(catalogue)).rows).toEqual(before.rows);
});

test("drain rejects when it cannot claim", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueue(db);
  await db.execute(sql`alter table jobs add constraint closed check (status <> 'processing')`);
  const running = worker().handle(ping, () => {});
  expect((await errorOf(() => running.drain())).message).toContain('"closed"');
});

test("a worker that is started during a drain that could not claim still claims", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  // A sequence counts the refusals, since it is not rolled back.
  await db.execute(sql`create sequence refusals`);
  await db.execute(sql`
    alter table jobs add constraint closed check (
      case when status = 'processing' and payload = '2' then nextval('refusals') > 1 else true end
    )`);
  await ping.enqueue(db, 1);
  const finish = gate();
  const running = worker({ pollInterval: 20 }).handle(ping, () => finish.opened);
  const started = nextEvents(running, "started");
  const drained = running.drain().catch(() => {});
  await started;
  await ping.enqueue(db, 2);
  const refused = sql`select from refusals where is_called`;
  await eventually(async () => expect((await db.execute(refused)).rows).toHaveLength(1));

  await Promise.all([nextEvents(running, "started"), running.start()]);
  finish.open();
  await drained;
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

test.for(["start", "drain"] as const)(
  "after %s, stop lets the running job finish and starts no other",
  async (method) => {
    const { db, queue, worker } = await openShop();
    const ping = queue.define("ping");
    await ping.enqueueMany(db, range(2));
    const finish = gate();
    const running = worker({ concurrency: 1 }).handle(ping, () => finish.opened);
    const started = nextEvents(running, "started");
    const call = running[method]();
    await started;

    const stopped = running.stop({ grace: "1h" });
    expect(await statuses(db)).toEqual(["processing", "pending"]);
    finish.open();
    await Promise.all([stopped, call]);
    expect(await allJobs(db)).toMatchObject([
      { status: "completed" },
      { status: "pending", attempt: 0 },
    ]);
  },
);

test("a second stop can cut the grace, and the job goes back with no attempt spent", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping", { maxAttempts: 1 });
  await ping.enqueue(db);
  const reason = gate<unknown>();
  const running = worker().handle(ping, async (job) => {
    reason.open(await aborted(job.signal));
    throw job.signal.reason;
  });
  const released = nextEvents(running, "released");
  await Promise.all([nextEvents(running, "started"), running.start()]);
  await Promise.all([running.stop({ grace: "1h" }), running.stop({ grace: 0 }), released]);

  expect(await reason.opened).toMatchObject({ code: "STOPPED" });
  expect(await allJobs(db)).toMatchObject([{ status: "pending", attempt: 0, failures: 0 }]);
  expect(await allAttempts(db)).toEqual([]);
});

test("a stop in mid-backlog leaves no job claimed, and a restart runs each of the rest once", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueueMany(db, range(3_000));
  const runs: number[] = [];
  const stopped = gate<unknown>();
  const running = worker().handle(ping, (job) => {
    if (runs.push(job.id) === 500) stopped.open(running.stop());
  });
  await running.start();
  await stopped.opened;
  expect(new Set(await statuses(db))).toEqual(new Set(["completed", "pending"]));

  await running.drain();
  expect([runs.length, new Set(runs).size]).toEqual([3_000, 3_000]);
  expect(await db.$count(schema.jobs, sql`attempt <> 1`)).toBe(0);
});

test("start and stop can be called in any order, and the last call counts", async () => {
  const { db, queue, worker, logs } = await openShop();
  const ping = queue.define("ping");
  const handler = vi.fn();
  const running = worker({ pollInterval: "1h" }).handle(ping, handler);

  await Promise.all([running.stop(), running.start(), running.start(), running.stop()]);
  await ping.enqueue(db);
  expect(await ping.claim(db)).toHaveLength(1);

  await Promise.all([running.start(), running.stop(), running.start()]);
  await Promise.all([nextEvents(running, "completed"), ping.enqueue(db)]);
  expect(handler).toHaveBeenCalledOnce();
  expect(logs).toEqual([]);
});

test("a stop also ends a run that two restarts are still waiting for", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueueMany(db, range(2));
  const handler = vi.fn(() => gate().opened);
  const running = worker({ concurrency: 1 }).handle(ping, handler);
  await Promise.all([nextEvents(running, "started"), running.start()]);

  const restarts = range(2).flatMap(() => [running.stop({ grace: "1h" }), running.start()]);
  await running.stop({ grace: 0 });
  expect(await statuses(db)).toEqual(["pending", "pending"]);
  await Promise.all(restarts);
  expect(handler).toHaveBeenCalledOnce();
});

test("the longest poll interval overflows no timer", async () => {
  const { queue, worker } = await openShop();
  const ping = queue.define("ping", { retention: "1d" });
  const timers = vi.spyOn(globalThis, "setTimeout");
  onTestFinished(() => timers.mockRestore());
  await worker({ pollInterval: "24d" })
    .handle(ping, () => {})
    .start();

  const longest = () => Math.max(...timers.mock.calls.map(([, delay = 0]) => delay));
  // The scheduler and both chores each rest for longer than one poll.
  const rests = () => timers.mock.calls.filter(([, delay = 0]) => delay > 24 * 86_400_000);
  await eventually(() => expect(rests().length).toBeGreaterThanOrEqual(3));
  expect(longest()).toBeLessThan(2 ** 31);
});

postgresTest("a drain that fails lets the job that it has started finish", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueue(db);
  await ping.claim(db);
  await expireLeases(db);
  const finish = gate();
  const running = worker().handle(ping, () => finish.opened);

  // The recovered job starts while the drain's tidying waits for this lock.
  const { failed } = await db.transaction(async (tx) => {
    await tx.execute(sql`lock job_schedules in exclusive mode`);
    const started = nextEvents(running, "started");
    const failed = errorOf(() => running.drain());
    await started;
    const cancel = sql`
      select pg_cancel_backend(pid) from pg_stat_activity
      where datname = current_database() and wait_event = 'relation'`;
    await eventually(async () => expect((await db.execute(cancel)).rowCount).toBe(1));
    await Promise.race([failed, setTimeout(100)]);
    return { failed };
  });
  finish.open();
  expect((await failed).cause).toMatchObject({ code: "57014" });
  expect(await statuses(db)).toEqual(["completed"]);
});
