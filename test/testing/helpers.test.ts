import { AssertionError } from "node:assert";
import { PermanentError } from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { testQueue } from "drizzle-jobs/testing";
import { describe, expect, test, vi } from "vitest";
import { z } from "zod";
import { jobs, orders } from "../../examples/shop/schema.js";
import { fillEveryTable } from "../schema/fill.js";
import { aborted, nextEvents } from "../support/events.js";
import { openShop, pgliteShop } from "../support/shop.js";

const pglite = async () => ({ ...(await openShop()), db: await pgliteShop() });

describe.for([
  ["the default database", openShop],
  ["PGlite", pglite],
])("on %s", ([, openDatabase]) => {
  async function open() {
    const { db, queue, worker } = await openDatabase();
    return { db, queue, worker: worker({ pollInterval: "1h" }, db), t: testQueue(queue, db) };
  }

  test("enqueued jobs are listed and asserted by part of their payload", async () => {
    const { db, queue, t } = await open();
    const mail = queue.define("mail");
    const other = queue.define("other");
    const at = new Date("2030-01-01T00:00:00Z");
    const ada = { to: { name: "Ada", id: 1 }, tags: ["a", "b"], at };
    const { id } = await mail.enqueue(db, ada, { runAt: at, priority: 2 });
    await mail.enqueue(db, { to: { name: "Bob", id: 1 } }, { dependsOn: [id] });
    await queue.cancel(db, (await other.enqueue(db)).id);

    expect(await t.enqueued()).toMatchObject([
      { id, status: "pending", runAt: at, priority: 2, payload: { at: at.toJSON() } },
      { status: "waiting", dependsOn: [id] },
    ]);
    expect(await t.enqueued(other)).toEqual([]);
    expect(await t.assertEnqueued(mail, { to: { name: "Ada" }, at })).toMatchObject({ id });
    await t.assertNotEnqueued(other);
    await t.assertNotEnqueued(mail, { tags: ["a"] });
    await t.assertNotEnqueued(mail, { to: undefined });

    await expect(t.assertEnqueued(mail, { to: { id: 1 } })).rejects.toThrow("but found 2");
    await expect(t.assertEnqueued(mail, { to: { id: 2 } })).rejects.toThrow(/found 0.*Ada.*Bob/s);
    await expect(t.assertNotEnqueued(mail)).rejects.toBeInstanceOf(AssertionError);
    await expect(t.enqueued(undefined)).rejects.toThrow("a job from this queue's define()");
  });

  test("run gives one job to a handler, whose writes and result are real", async () => {
    const { db, queue, t } = await open();
    const place = queue.define("place", { payload: z.string(), result: z.coerce.date() });
    await place.enqueue(db, "bystander");
    await place.pause(db);

    const outcome = await t.run(
      place,
      async (job) => {
        await job.progress(0.5);
        return job.complete(async (tx) => {
          await tx.insert(orders).values({ customer: job.payload, totalCents: 1 });
          return new Date(5);
        });
      },
      "Ada",
    );
    expect(outcome).toMatchObject({ status: "completed", result: new Date(5), progress: 0.5 });
    expect(await db.select().from(orders)).toMatchObject([{ customer: "Ada" }]);
    expect(await t.enqueued(place)).toMatchObject([{ payload: "bystander", attempt: 0 }]);
    await expect(outcome.again()).rejects.toThrow("not waiting to run");
    await expect(t.run(place, () => {}, 5)).rejects.toMatchObject({ code: "INVALID_PAYLOAD" });
  });

  test("run reports retries, failures, timeouts and cancels", async () => {
    const { db, queue, t } = await open();
    const task = queue.define("task", { maxAttempts: 3, backoff: (attempt) => attempt * 1_000 });
    const error = new Error("No");
    const throwing = () => Promise.reject(error);

    const second = await t.run(task, throwing, null, { attempt: 2 });
    expect(second).toMatchObject({ status: "retrying", runsAgainIn: 2_000 });
    expect(second.error).toBe(error);
    expect(await second.again()).toMatchObject({ status: "failed", runsAgainIn: undefined });
    const permanent = () => Promise.reject(new PermanentError());
    expect(await t.run(task, permanent)).toMatchObject({ status: "failed" });
    expect(await t.run(task, ({ id }) => queue.cancel(db, id))).toMatchObject({
      status: "cancelled",
    });
    const slow = queue.define("slow", { timeout: 20 });
    expect(await t.run(slow, ({ signal }) => aborted(signal))).toMatchObject({
      status: "retrying",
      error: { code: "TIMED_OUT" },
    });
  });

  test("run has steps, snoozes, parents and ticks", async () => {
    const { queue, t } = await open();
    const part = queue.define("part", { result: z.number() });
    const sum = queue.define("sum", { result: z.number() });
    const dependsOn = [(await t.run(part, () => 1)).id, (await t.run(part, () => 2)).id];
    const fetch = vi.fn(() => 10);
    const ready = vi.fn(() => true).mockReturnValueOnce(false);

    const handler = async (job) => {
      const base = await job.step("fetch", fetch);
      if (!ready()) return job.snooze("1m");
      const [a, b] = await job.parents(part);
      return base + a.result + b.result + job.tick.getTime();
    };
    const first = await t.run(sum, handler, null, { dependsOn, tick: new Date(100) });
    expect(first).toMatchObject({ status: "snoozed", runsAgainIn: 60_000, steps: { fetch: 10 } });
    expect(await first.again()).toMatchObject({ status: "completed", result: 113 });
    expect(fetch).toHaveBeenCalledOnce();
  });

  test("advance runs delays and each backoff on the way", async () => {
    const { db, queue, worker, t } = await open();
    const flaky = queue.define("flaky", { backoff: "10m" });
    const handler = vi.fn(() => Promise.reject(new Error("No")));
    worker.handle(flaky, handler);
    await flaky.enqueue(db, null, { delay: "1d" });

    await t.advance("23h", worker);
    expect(handler).toHaveBeenCalledTimes(0);
    await t.advance("90m", worker);
    expect(handler).toHaveBeenCalledTimes(4);
  });

  test("advance fires every tick on the way with a worker, and jumps over them without", async () => {
    const { queue, worker, t } = await open();
    const ticks: string[] = [];
    const hourly = queue.define("hourly", { schedule: "0 * * * *" });
    worker.handle(hourly, ({ tick }) => void ticks.push(tick.toJSON().slice(11, 16)));

    await t.advance(new Date("2100-01-01T00:30:00Z"));
    await t.advance("3h", worker);
    expect(ticks).toEqual(["01:00", "02:00", "03:00"]);
    await t.advance("3h");
    await worker.drain();
    expect(ticks.slice(3)).toEqual(["06:00"]);
    await expect(t.advance(new Date())).rejects.toThrow("after the queue's 2100-01-01T06:3");
  });

  test("advance ends debounces, throttles, rate windows and retention", async () => {
    const { db, queue, worker, t } = await open();
    const sync = queue.define("sync", { retention: "7d" });
    const rate = { max: 2, per: "1h" };
    const call = queue.define("call", { limit: { rate }, retention: "7d" });
    const keyed = queue.define("keyed", { keyLimit: { key: String, rate }, retention: "7d" });
    const ran = { sync: [], call: [], keyed: [] };
    for (const one of [sync, call, keyed])
      worker.handle(one, (job) => ran[job.name].push(job.payload));

    for (const text of ["a", "b"]) await sync.enqueue(db, text, { uniqueKey: 1, debounce: "1h" });
    const throttled = () => sync.enqueue(db, "t", { uniqueKey: 2, throttle: "2h" });
    await throttled();
    await call.enqueueMany(db, Array(7).fill(0));
    await keyed.enqueueMany(db, Array(7).fill(0));

    await t.advance("30m", worker);
    expect(ran).toEqual({ sync: ["t"], call: [0, 0], keyed: [0, 0] });
    expect(await throttled()).toMatchObject({ duplicate: true });
    await t.advance("2h", worker);
    expect(ran).toEqual({ sync: ["t", "b"], call: Array(6).fill(0), keyed: Array(6).fill(0) });
    expect(await throttled()).toMatchObject({ duplicate: false });
    await t.advance("8d", worker);
    expect(await db.select().from(jobs)).toEqual([]);
  });

  test("a started worker hears of the jump, and reset undoes everything", async () => {
    const { db, queue, worker, t } = await open();
    const later = queue.define("later");
    await later.enqueueMany(db, ["30d", "90d"], (delay) => ({ delay }));
    await worker.handle(later, () => {}).start();
    const completed = nextEvents(worker, "completed");
    await t.advance("30d");
    await completed;

    const shifted = await t.now();
    await t.reset();
    expect(Math.round((shifted - (await t.now())) / 86_400_000)).toBe(30);
    expect(await db.select().from(jobs)).toEqual([]);
  });

  test("reset empties every table", async () => {
    const { db, t } = await open();
    const counts = () => Promise.all(Object.values(stock).map((table) => db.$count(table)));
    await fillEveryTable(db, stock);
    expect(await counts()).not.toContain(0);
    await t.reset();
    expect(new Set(await counts())).toEqual(new Set([0]));
  });
});
