import { expect, test } from "vitest";
import { z } from "zod";
import type { Cases } from "../suite.js";

// Drivers write text, JSON and arrays in their own ways, and keys travel in all three.
const KEY = `it's "a", {b\\c} 🧾`;

export default ((setup, open) => {
  test("uniqueKey, debounce and throttle give the twin's id", async () => {
    const { db, queue, rows } = await open();
    const job = queue.define("once");
    const variants = [
      { uniqueKey: KEY },
      { uniqueKey: 1, debounce: "1h" },
      { uniqueKey: 2, throttle: "1h" },
    ];
    for (const options of variants) {
      const first = await job.enqueue(db, "first", options);
      expect(first.duplicate).toBe(false);
      expect(await job.enqueue(db, "last", options)).toEqual({ id: first.id, duplicate: true });
    }
    expect((await rows()).map((row) => row.payload)).toEqual(["first", "last", "first"]);
  });

  test("jobs with one fifoKey run in order, through a retry and a deleted job", async () => {
    const { db, queue, worker, orm, schema } = await open();
    const job = queue.define("ordered", { backoff: 0 });
    const [head] = await job.enqueueMany(db, [0, 1, 2, 3], { fifoKey: KEY });
    expect(await job.claim(db, { limit: 5 })).toMatchObject([{ payload: 0 }]);
    await db.delete(schema.jobs).where(orm.eq(schema.jobs.id, head.id));

    const ran = [];
    await worker()
      .handle(job, ({ payload, attempt }) => {
        ran.push(payload);
        if (payload === 1 && attempt === 1) throw new Error("Once more");
      })
      .drain();
    expect(ran).toEqual([1, 1, 2, 3]);
  });

  test("a job waits for its parents, and reads their results", async () => {
    const { db, queue, worker, rows } = await open();
    const part = queue.define("part", { result: z.string() });
    const whole = queue.define("whole", { result: z.array(z.string()) });
    const dependsOn = (await part.enqueueMany(db, ["1", "2"])).map(({ id }) => id).reverse();
    const { id } = await whole.enqueue(db, null, { dependsOn });
    await expect(whole.enqueue(db, null, { dependsOn: [id + 1_000] })).rejects.toThrow(
      String(id + 1_000),
    );

    await worker()
      .handle(part, ({ payload }) => payload)
      .handle(whole, async ({ parents }) => (await parents(part)).map(({ result }) => result))
      .drain();
    expect(await whole.waitFor(db, id)).toEqual(["2", "1"]);
    expect((await rows()).at(-1)).toMatchObject({ dependsOn });
  });

  test("limits hold for a name and for each key", async () => {
    const { db, queue, schema } = await open();
    const job = queue.define<string>("limited", {
      limit: { rate: { max: 3, per: "1h" } },
      keyLimit: { key: (tenant) => tenant, concurrency: 1 },
    });
    await job.enqueueMany(db, [KEY, KEY, KEY]);
    await db.insert(schema.jobs).values({ name: "limited", payload: "with no key yet" });

    const first = await job.claim(db, { limit: 10 });
    expect(first.map(({ payload }) => payload).sort()).toEqual([KEY, "with no key yet"]);
    for (const claimed of first) await queue.complete(db, claimed);
    const [third] = await job.claim(db, { limit: 10 });
    await queue.complete(db, third);
    expect(await job.claim(db, { limit: 10 })).toEqual([]);
  });

  test("the names of a limit group share its concurrency and its rate", async () => {
    const { db, queue } = await open();
    const limit = { group: KEY, concurrency: 2, rate: { max: 3, per: "1h" } } as const;
    const [pull, push] = ["pull", "push"].map((name) => queue.define(name, { limit }));
    await pull.enqueueMany(db, [1, 2]);
    await push.enqueueMany(db, [1, 2]);

    const pulled = await pull.claim(db, { limit: 10 });
    expect(pulled).toHaveLength(2);
    expect(await push.claim(db)).toEqual([]);
    for (const claimed of pulled) await queue.complete(db, claimed);
    expect(await push.claim(db, { limit: 10 })).toHaveLength(1);
  });

  test("a paused name is not claimed until it is resumed", async () => {
    const { db, queue } = await open();
    const job = queue.define("paused");
    await job.enqueue(db);
    await job.pause(db);
    expect(await job.claim(db)).toEqual([]);
    await job.resume(db);
    expect(await job.claim(db)).toHaveLength(1);
  });

  test("schedules from the code and from data each give one job a tick", async () => {
    const { db, queue, worker, schema, rows } = await open();
    const yearly = { cron: "0 0 1 1 *", timeZone: "Asia/Tokyo" };
    const job = queue.define("yearly", { schedule: { ...yearly, payload: "code" } });
    const ticks = [];
    const scheduler = worker().handle(job, ({ payload, tick }) => void ticks.push([payload, tick]));
    await job.schedule(db, KEY, { ...yearly, payload: "123" });
    await scheduler.drain();

    const [{ nextTickAt }] = await db.select().from(schema.jobSchedules);
    const last = new Date(nextTickAt);
    last.setUTCFullYear(last.getUTCFullYear() - 1);
    await db.update(schema.jobSchedules).set({ nextTickAt: last });
    await scheduler.drain();
    await scheduler.drain();

    expect(ticks.sort()).toEqual(["123", "code"].map((payload) => [payload, last]));
    expect(await rows()).toMatchObject([{ tickAt: last }, { tickAt: last }]);
    expect([await job.unschedule(db, KEY), await job.unschedule(db, KEY)]).toEqual([true, false]);
  });

  test("a step runs once over two attempts, and progress is stored", async () => {
    const { db, queue, worker, schema, rows } = await open();
    const job = queue.define("stepwise", { backoff: 0, result: z.unknown() });
    const { id } = await job.enqueue(db);
    let calls = 0;
    await worker()
      .handle(job, async ({ step, progress, attempt }) => {
        const value = await step(KEY, () => String(++calls));
        const write = async (tx) => void (await tx.insert(schema.orders).values({ id: attempt }));
        if (setup.transactions) await step("write", write, { transaction: true });
        await progress(String(attempt));
        if (attempt === 1) throw new Error("Once more");
        return value;
      })
      .drain();

    expect(await job.waitFor(db, id)).toBe("1");
    expect(await rows()).toMatchObject([{ attempt: 2, progress: "2" }]);
    expect(await rows(schema.orders)).toHaveLength(setup.transactions ? 1 : 0);
  });

  if (!setup.transactions) return;

  test("retry works inside a transaction, and rolls back with it", async () => {
    const { db, queue, rows } = await open();
    const { id } = await queue.define("again").enqueue(db, null, { uniqueKey: KEY });
    await queue.cancel(db, id);
    const undone = db.transaction(async (tx) => {
      expect(await queue.retry(tx, id)).toBe(1);
      tx.rollback();
    });
    await expect(undone).rejects.toThrow("Rollback");
    expect(await rows()).toMatchObject([{ status: "cancelled" }]);
  });
}) satisfies Cases;
