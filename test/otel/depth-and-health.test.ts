import { observeDepth } from "drizzle-jobs/otel";
import { eq, sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { eventually, gate, nextEvents } from "../support/events.js";
import { FaultyProxy } from "../support/proxy.js";
import { connect, openShop, postgresTest } from "../support/shop.js";
import { startSdk } from "./sdk.js";

test("gauges give each name's depth and oldest wait, and fall to zero", async () => {
  const { db, queue } = await openShop();
  const { collect } = startSdk();
  onTestFinished(observeDepth(queue, db));
  const greet = queue.define("greet");
  await greet.enqueueMany(db, [0, 0, 0, "1h"], (delay) => ({ delay }));
  await greet.claim(db);
  const hourAgo = sql`now() - interval '1 hour'`;
  await db.insert(jobs).values({ name: "retired", payload: 1, runAt: hourAgo, createdAt: hourAgo });

  const read = async (metric: string, name: string) =>
    Object.fromEntries(
      (await collect())[`drizzle_jobs.${metric}`]
        .filter(({ attributes }) => attributes["messaging.destination.name"] === name)
        .map(({ attributes, value }) => [attributes["messaging.drizzle_jobs.state"] ?? "s", value]),
    );
  const counts = { due: 2, scheduled: 1, awaiting: 0, waiting: 0, processing: 1, failed: 0 };
  expect(await read("depth", "greet")).toEqual(counts);
  expect((await read("oldest_wait", "retired")).s / 3_600).toBeCloseTo(1, 1);

  await db.delete(jobs).where(eq(jobs.name, "retired"));
  expect(await read("depth", "retired")).toMatchObject({ due: 0 });
  expect(await read("oldest_wait", "retired")).toEqual({ s: 0 });
});

test("a worker is alive from its start until its last job has ended", async () => {
  const { db, queue, worker: create } = await openShop();
  const slow = queue.define("slow");
  const end = gate();
  const worker = create().handle(slow, () => end.opened);
  expect(worker.health()).toEqual({ alive: false, connected: false, running: 0 });

  const started = nextEvents(worker, "started");
  await slow.enqueue(db);
  await worker.start();
  await started;
  expect(worker.health()).toEqual({ alive: true, connected: true, running: 1 });

  const stopped = worker.stop({ grace: "1m" });
  expect(worker.health()).toEqual({ alive: true, connected: false, running: 1 });
  end.open();
  await stopped;
  expect(worker.health()).toEqual({ alive: false, connected: false, running: 0 });
});

postgresTest("with the database away a worker is alive and not connected", async () => {
  const { url, queue, worker: create } = await openShop();
  const proxy = await FaultyProxy.start(url);
  onTestFinished(() => proxy.close());
  const worker = create({ pollInterval: 50 }, connect(proxy.url));
  await worker.handle(queue.define("greet"), () => {}).start();

  proxy.newcomers = "cut";
  proxy.damageAll("cut");
  await eventually(() => expect(worker.health()).toMatchObject({ alive: true, connected: false }));
  proxy.newcomers = undefined;
  await eventually(() => expect(worker.health()).toMatchObject({ alive: true, connected: true }));
});
