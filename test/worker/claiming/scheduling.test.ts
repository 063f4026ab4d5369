import { setImmediate, setTimeout } from "node:timers/promises";
import { countDistinct, eq, sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { range } from "../../support/queue-checks.js";
import { connect, openShop, postgresTest } from "../../support/shop.js";

/** Counts how many handlers are inside `during` at once. */
function overlap() {
  let now = 0;
  const meter = {
    peak: 0,
    async during(work: () => Promise<unknown>) {
      meter.peak = Math.max(meter.peak, ++now);
      await work();
      now--;
    },
  };
  return meter;
}

/** An open transaction on a connection of its own. */
async function begin(url: string, statement: string) {
  const client = await connect(url).$client.connect();
  onTestFinished(() => client.release(true));
  await client.query("begin isolation level repeatable read");
  await client.query(statement);
  return client;
}

test("a worker runs ten jobs at once by default, and claims no more while they last", async () => {
  const { db, queue, worker } = await openShop();
  const render = queue.define("render");
  await render.enqueueMany(db, range(25));
  const [meter, finish] = [overlap(), gate()];
  const running = worker().handle(render, () => meter.during(() => finish.opened));
  await Promise.all([nextEvents(running, "started", 10), running.start()]);

  expect(await db.$count(jobs, eq(jobs.status, "processing"))).toBe(10);
  finish.open();
  await running.drain();
  expect(meter.peak).toBe(10);
});

test("neither the worker's concurrency nor a handler's is passed, on quick jobs too", async () => {
  const { db, queue, worker } = await openShop();
  const running = worker({ concurrency: 5 });
  const all = overlap();
  const meters = [];
  for (const concurrency of [1, 2, 100]) {
    const definition = queue.define(`up-to-${concurrency}`);
    await definition.enqueueMany(db, range(300));
    const own = overlap();
    meters.push(own);
    running.handle(definition, () => all.during(() => own.during(setImmediate)), { concurrency });
  }
  await running.drain();

  expect([all.peak, meters[0].peak, meters[1].peak]).toEqual([5, 1, 2]);
  expect(await db.$count(jobs, eq(jobs.status, "completed"))).toBe(900);
});

test("a name at its own limit leaves the other slots to other names", async () => {
  const { db, queue, worker } = await openShop();
  const [render, ping] = [queue.define("render"), queue.define("ping")];
  await render.enqueueMany(db, range(50));
  await ping.enqueueMany(db, range(50));
  const running = worker({ concurrency: 3 })
    .handle(render, () => gate().opened, { concurrency: 2 })
    .handle(ping, () => {});
  await Promise.all([nextEvents(running, "completed", 50), running.start()]);
  expect(await db.$count(jobs, eq(jobs.status, "processing"))).toBe(2);
});

test("one slot starts a name's jobs in order, over many priorities and batches", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define<number>("ping");
  const priority = (n: number) => ((n * 7) % 12) - 6;
  await ping.enqueueMany(db, range(1_000), (n) => ({ priority: priority(n) }));
  const order: number[] = [];
  await worker({ concurrency: 1 })
    .handle(ping, (job) => void order.push(job.payload))
    .drain();
  expect(order).toEqual(range(1_000).sort((a, b) => priority(b) - priority(a)));
});

test("large payloads among small ones keep their place in line", async () => {
  const { db, queue, worker } = await openShop();
  const note = queue.define("note");
  const payloads = range(4_000).map((n) => (n % 500 === 499 ? "x".repeat(300_000) : ""));
  await note.enqueueMany(db, payloads);
  const order: number[] = [];
  await worker({ concurrency: 1 })
    .handle(note, (job) => void order.push(job.id - 1))
    .drain();
  expect(order).toEqual(range(4_000));
});

test("quick jobs are claimed and completed in batches", async () => {
  const { db, queue, worker } = await openShop();
  const ping = queue.define("ping");
  await ping.enqueueMany(db, range(2_000));
  await worker()
    .handle(ping, () => {})
    .drain();

  const [{ claims, completions }] = await db
    .select({ claims: countDistinct(jobs.leaseToken), completions: countDistinct(jobs.finishedAt) })
    .from(jobs);
  expect(await db.$count(jobs, eq(jobs.status, "completed"))).toBe(2_000);
  expect(Math.max(claims, completions)).toBeLessThan(100);
});

test("names take turns at one slot, whatever their priorities and backlogs", async () => {
  const { db, queue, worker } = await openShop();
  const running = worker({ concurrency: 1 });
  const order: string[] = [];
  for (const [priority, name] of ["a", "b", "c"].entries()) {
    const definition = queue.define(name, { priority });
    await definition.enqueueMany(db, range(3));
    running.handle(definition, (job) => setTimeout(30, order.push(job.name)));
  }
  await running.drain();
  expect(range(3).map((turn) => new Set(order.slice(3 * turn, 3 * turn + 3)).size)).toEqual([
    3, 3, 3,
  ]);
});

test("quick jobs are not stuck behind a backlog of slow ones", async () => {
  const { db, queue, worker } = await openShop();
  const [render, ping] = [queue.define("render"), queue.define("ping")];
  await render.enqueueMany(db, range(5_000));
  const running = worker({ concurrency: 4 })
    .handle(render, () => setTimeout(100))
    .handle(ping, () => {});
  await Promise.all([nextEvents(running, "started", 4), running.start()]);

  await ping.enqueueMany(db, range(500));
  const left = (name: string) => db.$count(jobs, sql`name = ${name} and status <> 'completed'`);
  await eventually(async () => expect(await left("ping")).toBe(0));
  expect(await left("render")).toBeGreaterThan(2_500);
});

test("a slow name gets slots beside an endless supply of quick jobs", async () => {
  const { db, queue, worker } = await openShop();
  const [render, ping] = [queue.define("render"), queue.define("ping")];
  await ping.enqueueMany(db, range(500));
  const running = worker({ concurrency: 4 })
    .handle(ping, (job) => job.snooze(0))
    .handle(render, () => gate().opened);
  await Promise.all([nextEvents(running, "snoozed", 1_000), running.start()]);

  await render.enqueueMany(db, range(2));
  const rendering = () => db.$count(jobs, sql`name = 'render' and status = 'processing'`);
  await eventually(async () => expect(await rendering()).toBe(2));
});

test("jobs claimed ahead go to a second worker when the first turns out slow", async () => {
  const { db, queue, worker } = await openShop();
  const resize = queue.define<number>("resize");
  await resize.enqueueMany(db, range(1_000));
  const stuck = gate();
  let blocked = 0;
  await worker({ concurrency: 2 })
    .handle(resize, async (job) => {
      if (job.payload < 300) return;
      if (++blocked === 2) stuck.open();
      await gate().opened;
    })
    .start();
  await stuck.opened;

  await worker()
    .handle(resize, () => {})
    .start();
  const done = () => db.$count(jobs, sql`status = 'completed' and attempt = 1`);
  await eventually(async () => expect(await done()).toBe(998));
});

postgresTest.for([
  ["", 1_000],
  [", also under an old snapshot", 30_000],
] as const)("urgent and late jobs pass a backlog that never ends%s", async ([snapshot, warmUp]) => {
  const { url, db, queue, worker } = await openShop();
  const sync = queue.define("sync");
  if (snapshot) await begin(url, "select from jobs");
  const late = await begin(url, `insert into jobs (name, payload) values ('sync', '"late"')`);
  await sync.enqueueMany(db, range(5_000));
  const running = worker().handle(sync, (job) => typeof job.payload === "string" || job.snooze(0));
  await Promise.all([nextEvents(running, "snoozed", warmUp), running.start()]);

  // The backlog's due times keep moving on, so the late job is far behind any resumed claim.
  const [[first]] = await Promise.all([nextEvents(running, "completed"), late.query("commit")]);
  const [[second], urgent] = await Promise.all([
    nextEvents(running, "completed"),
    sync.enqueue(db, "urgent", { priority: 1, runAt: new Date(0) }),
  ]);
  expect([first.id, second.id]).toEqual([1, urgent.id]);
});

test("a large payload gets its turn beside a backlog of quick jobs", async () => {
  const { db, queue, worker } = await openShop();
  const quick = queue.define("quick");
  const large = queue.define("large");
  await quick.enqueueMany(
    db,
    Array.from({ length: 25_000 }, () => 0),
  );
  let done = 0;
  const started = gate<number>();
  const running = worker()
    .handle(quick, () => void done++)
    .handle(large, () => started.open(done));
  await Promise.all([nextEvents(running, "completed", 3_000), running.start()]);

  await large.enqueue(db, "x".repeat(200_000));
  expect(await started.opened).toBeLessThan(24_000);
});
