// Orders of events that are rare in use, each forced here.
import { expect, onTestFinished } from "vitest";
import { begin } from "../coordination/support.js";
import { appPool } from "../support/app-pool.js";
import { eventually, gate } from "../support/events.js";
import { expireLeases, statuses } from "../support/queue-checks.js";
import { connect, openShop, postgresTest } from "../support/shop.js";
import { AT_FIRST_TRY, count, rows, states, untilCount } from "./support.js";

postgresTest("a job that the app once locked does not overtake a higher priority", async () => {
  const { url, db, queue, worker } = await openShop();
  const observer = connect(url);
  const job = queue.define("job");
  const [started, proceed, order] = [gate(), gate(), []];
  const running = worker({ concurrency: 1, pollInterval: 20 }).handle(job, async ({ payload }) => {
    order.push(payload);
    started.open();
    await proceed.opened;
  });
  const twoPolls = async () => {
    const seen = new Set();
    await eventually(async () => {
      const [{ at }] = await rows(
        observer,
        `select max(query_start)::text as at from pg_stat_activity
         where datname = current_database() and query ~ '^\\s*with found'`,
      );
      expect(seen.add(at).size).toBeGreaterThan(3);
    });
  };
  await job.enqueue(db, "slow");
  await Promise.all([running.start(), started.opened]);

  for (const [payload, options] of [
    ["low", { uniqueKey: "once" }],
    ["low", { uniqueKey: "once" }],
    ["urgent", { priority: 1 }],
  ]) {
    await job.enqueue(db, payload, options);
    await twoPolls();
  }
  proceed.open();
  await untilCount(db, "status = 'completed'", 3);
  expect(order).toEqual(["slow", "urgent", "low"]);
});

postgresTest("a drain runs the job that a recovered job enqueues", async () => {
  const { db, queue, worker } = await openShop();
  const [first, second] = ["first", "second"].map((name) => queue.define(name));
  await first.enqueue(db);
  await first.claim(db);
  await expireLeases(db);

  await worker()
    .handle(first, async () => {
      await rows(db, "select pg_sleep(0.2)"); // outlasts the drain's first look
      await second.enqueue(db);
    })
    .handle(second, () => {})
    .drain();
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

postgresTest("a step inside a transactional step that gives way runs once", async () => {
  const { url, db, queue, worker } = await openShop();
  const job = queue.define("job", { maxAttempts: 1 });
  await job.enqueue(db);
  const app = await begin(url);
  const calls = [];
  await worker()
    .handle(job, ({ step }) =>
      step(
        "outer",
        async (tx) => {
          calls.push("outer");
          await step("inner", () => calls.push("inner"));
          if (calls.length > 2) return;
          await rows(app.tx, "select from jobs for update");
          await rows(tx, "select pg_advisory_xact_lock(1)");
          const [{ pid }] = await rows(tx, "select pg_backend_pid() as pid");
          const open = `select from pg_locks where pid = ${pid} and locktype = 'advisory'`;
          void eventually(async () => expect(await rows(db, open)).toEqual([])).then(app.commit);
        },
        { transaction: true },
      ),
    )
    .drain();
  expect(calls).toEqual(["outer", "inner", "outer"]);
  expect(await states(db)).toEqual([AT_FIRST_TRY]);
});

postgresTest("a claim that gets its connection after the stop takes no job", async () => {
  const { url, db, queue } = await openShop();
  const job = queue.define("job");
  const { db: small } = appPool("pg", url, 1);
  onTestFinished(() => small.$client.end());
  const running = queue.worker(small, { logger: false, pollInterval: "1h" }).handle(job, () => {});
  await running.start();

  const taken = await small.$client.connect();
  await job.enqueue(db);
  await eventually(() => expect(small.$client.waitingCount).toBeGreaterThan(1));
  await running.stop({ grace: 0 });
  taken.release();
  await rows(small, "select"); // behind the claim in the pool's queue
  expect(await count(db, "status = 'pending' and attempt = 0")).toBe(1);
});
