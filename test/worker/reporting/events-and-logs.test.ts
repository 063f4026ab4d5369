import { PermanentError, type WorkerEvents } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/pg-proxy";
import { expect, onTestFinished, test, vi } from "vitest";
import { jobs, orders } from "../../../examples/shop/schema.js";
import { eventually, nextEvents } from "../../support/events.js";
import { statuses } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

const EVENTS = ["recovered", "started", "snoozed", "retrying", "completed", "failed"] as const;

test("events tell a job's story in order, once each", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync", { backoff: 5 });
  await db.insert(jobs).values({ name: "sync", payload: 0, status: "processing", attempt: 1 });
  const error = new Error("Offline");
  let runs = 0;
  const running = worker({ pollInterval: 25, lease: "10s" }).handle(sync, (job) => {
    if (++runs === 1) return job.snooze(0);
    if (runs === 2) throw error;
    return job.complete(() => {});
  });
  const story: [string, WorkerEvents["started"]][] = [];
  for (const name of EVENTS) running.on(name, (event) => story.push([name, event]));
  await Promise.all([nextEvents(running, "completed"), running.start()]);
  await running.stop();

  const attempt = (attempt: number) => ({ id: 1, name: "sync", attempt });
  expect(story).toEqual([
    ["recovered", attempt(1)],
    ["started", attempt(2)],
    ["snoozed", attempt(2)],
    ["started", attempt(2)],
    ["retrying", { ...attempt(2), error, retryIn: 5 }],
    ["started", attempt(3)],
    ["completed", { ...attempt(3), duration: expect.any(Number), unread: 0 }],
  ]);
});

test("an event comes once the database has the change, and not after `off`", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync");
  await sync.enqueue(db);
  const removed = vi.fn();
  let seen: Promise<string[]> | undefined;
  await worker()
    .handle(sync, () => {})
    .on("completed", removed)
    .on("completed", () => {
      seen = statuses(db);
    })
    .off("completed", removed)
    .drain();

  expect(await seen).toEqual(["completed"]);
  expect(removed).not.toHaveBeenCalled();
});

test("a Drizzle query that a listener returns is run", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync");
  await sync.enqueue(db);
  await worker()
    .handle(sync, () => {})
    .on("completed", ({ name }) => db.insert(orders).values({ customer: name, totalCents: 0 }))
    .drain();
  await eventually(async () => expect(await db.$count(orders)).toBe(1));
});

test("a listener that throws or rejects is logged, and harms neither job nor listener", async () => {
  const { db, queue, worker, logs } = await openShop();
  const sync = queue.define("sync");
  await sync.enqueue(db);
  const last = vi.fn();
  await worker()
    .handle(sync, () => {})
    .on("started", () => JSON.parse("{"))
    .on("started", () => Promise.reject(new Error("Metrics are down")))
    .on("started", last)
    .drain();

  expect(await statuses(db)).toEqual(["completed"]);
  expect(last).toHaveBeenCalledOnce();
  expect(logs).toEqual([expect.stringContaining("SyntaxError"), expect.stringContaining("down")]);
});

test("by default failures go to the console, one harmless line each", async () => {
  const { db, queue, worker } = await openShop();
  const [warn, error] = (["warn", "error"] as const).map((level) =>
    vi.spyOn(console, level).mockImplementation(() => {}),
  );
  onTestFinished(() => void vi.restoreAllMocks());
  const sync = queue.define("sync", { maxAttempts: 2, backoff: 0 });
  for (const logger of [undefined, false] as const) {
    await sync.enqueue(db);
    await worker({ logger })
      .handle(sync, () => Promise.reject(new Error("a\nb\x1b[2J", { cause: "Offline" })))
      .drain();
  }

  const reason = String.raw`Error: a\nb\u001b[2J (Error: Offline)`;
  expect(warn.mock.calls).toEqual([
    [`drizzle-jobs: Job 1 ("sync", attempt 1) failed and runs again in 0ms: ${reason}`],
  ]);
  expect(error.mock.calls).toEqual([
    [`drizzle-jobs: Job 1 ("sync", attempt 2) failed for good: ${reason}`],
  ]);
});

test.for(["throws", "rejects"])("a logger gets details, and does no harm if it %s", async (how) => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync");
  await sync.enqueue(db);
  const logger = {
    lines: [] as unknown[],
    warn() {},
    error(_message: string, details: object) {
      this.lines.push(details);
      if (how === "throws") throw new Error("The disk is full");
      return Promise.reject(new Error("The log server is down"));
    },
  };
  const running = worker({ logger }).handle(sync, () => Promise.reject(new PermanentError("No")));
  await Promise.all([nextEvents(running, "failed"), running.drain()]);

  expect(logger.lines).toMatchObject([{ id: 1, name: "sync", error: { message: "No" } }]);
});

test("a worker reports that it cannot claim, without flooding the log, and carries on", async () => {
  const { db, queue, worker, logs } = await openShop();
  const sync = queue.define("sync");
  await sync.enqueue(db);
  await db.execute(sql`alter table jobs add constraint closed check (status <> 'processing')`);
  const running = worker().handle(sync, () => {});
  const [errors] = await Promise.all([nextEvents(running, "error", 3), running.start()]);

  expect(errors[0].error).toMatchObject({ code: "DATABASE_ERROR" });
  expect(logs).toEqual([expect.stringMatching(/could not claim jobs.*"closed"/)]);
  await Promise.all([
    nextEvents(running, "completed"),
    db.execute(sql`alter table jobs drop constraint closed`),
  ]);
  expect(await statuses(db)).toEqual(["completed"]);
});

test("an attempt's end is told before the next start, even if its answer comes later", async () => {
  const { db, queue, worker } = await openShop();
  const sync = queue.define("sync", { backoff: 0 });
  await sync.enqueue(db);
  const story: string[] = [];
  const lateAnswers = drizzle(async (query, params) => {
    const restarted = /attempt - 1|failures \+/.test(query) && nextEvents(running, "started");
    const { rows } = await db.$client.query(query, params);
    await restarted;
    return { rows };
  });
  let runs = 0;
  const running = worker({ pollInterval: 20 }, lateAnswers as never).handle(sync, (job) => {
    if (++runs === 1) return job.snooze(0);
    if (runs === 2) throw new Error("Offline");
  });
  for (const name of EVENTS) running.on(name, () => story.push(name));
  await Promise.all([nextEvents(running, "completed"), running.start()]);
  expect(story.join()).toBe("started,snoozed,started,retrying,started,completed");
});
