import { expect, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((setup, open) => {
  test("enqueue stores its options, and gives ids as numbers in order", async () => {
    const { db, queue, rows } = await open();
    const job = queue.define(`it's "odd", {a\\b} $1`);
    const runAt = new Date("2040-02-03T04:05:06.789Z");
    const first = await job.enqueue(db, 0, { runAt, priority: -3, maxAttempts: 7 });
    const rest = await job.enqueueMany(db, [1, 2], (n) => ({ delay: `${n}h` }));

    const stored = await rows();
    expect([first, ...rest]).toEqual(stored.map(({ id }) => ({ id, duplicate: false })));
    expect(first.id).toBeTypeOf("number");
    expect(stored[0]).toMatchObject({ name: job.name, runAt, priority: -3, maxAttempts: 7 });
    const hours = stored.slice(1).map((row) => Math.round((row.runAt - row.createdAt) / 3_600_000));
    expect(hours).toEqual([1, 2]);
  });

  // On pg, all but the first of these are prepared statements.
  test("enqueue works again and again, on a db and in a transaction", async () => {
    const { db, queue, rows } = await open({ max: 1 });
    const job = queue.define("often");
    const ids = [];
    const enqueueThree = async (handle) => {
      for (const _ of [1, 2, 3]) ids.push((await job.enqueue(handle, ids.length)).id);
    };
    await enqueueThree(db);
    await (setup.transactions ? db.transaction(enqueueThree) : enqueueThree(db));
    expect(await rows()).toMatchObject(ids.map((id, payload) => ({ id, payload })));
  });

  test("payloads and results come back unchanged, however they are read", async () => {
    const { db, queue, worker, schema, rows } = await open();
    const payloads = [
      ...["10.5", '{"a":1}', "true", "null", "", "line\nbreak \\ ' \" \u2028 🧾"],
      ...[null, false, 0, 1e21, 5e-324, [], {}, [[1, "2"], { snake_key: null }]],
      JSON.parse('{"__proto__":{"a":1}}'),
    ];
    const anything = { "~standard": { version: 1, vendor: "", validate: (value) => ({ value }) } };
    const job = queue.define("echo", { result: anything, link: () => ({ orderId: 1 }) });
    await db.insert(schema.orders).values({ id: 1 });
    const enqueued = await job.enqueueMany(db, payloads);

    const seen = new Map();
    await worker()
      .handle(job, ({ id, payload }) => seen.set(id, payload).get(id))
      .drain();

    expect(enqueued.map(({ id }) => seen.get(id))).toEqual(payloads);
    const order = await db.query.orders.findFirst({ with: { jobs: true } });
    for (const read of [await rows(), await db.query.jobs.findMany(), order.jobs]) {
      read.sort((a, b) => a.id - b.id);
      expect(read.map((row) => row.payload)).toEqual(payloads);
      expect(read.map((row) => row.result)).toEqual(payloads);
    }
  });

  test("a job from Drizzle's own insert is stored as it was given", async () => {
    const { db, queue, schema } = await open();
    const payloads = ["10.5", { a: [1] }, [1, 2]];
    await db.insert(schema.jobs).values(payloads.map((payload) => ({ name: "plain", payload })));
    const claimed = await queue.define("plain").claim(db, { limit: 5 });
    expect(claimed.map((job) => job.payload)).toEqual(payloads);
  });

  test("a refusal by Postgres has its SQLSTATE, and none of the data", async () => {
    const { db, queue } = await open();
    const job = queue.define("orphan", { link: () => ({ orderId: 987_654 }) });
    const error = await job.enqueue(db, "a secret").catch((thrown) => thrown);
    expect(error).toMatchObject({ code: "DATABASE_ERROR", cause: { code: "23503" } });
    expect(JSON.stringify([error.stack, error.cause.stack, error.cause])).not.toMatch(
      /a secret|987654/,
    );
  });

  test("tables that were never migrated are named, with the command to run", async () => {
    const { db, library } = await open();
    const queue = library.createQueue(library.jobTables({ prefix: "absent_" }));
    const job = queue.define("any");
    const missing = {
      code: "MISSING_MIGRATION",
      message: expect.stringMatching(/absent_jobs.*drizzle-jobs migrate/),
    };
    await expect(job.enqueue(db)).rejects.toMatchObject(missing);
    const worker = queue.worker(db).handle(job, () => {});
    await expect(worker.start()).rejects.toMatchObject(missing);
  });

  if (!setup.transactions) return;

  test("a job exists only if its transaction, or savepoint, commits", async () => {
    const { db, queue, rows } = await open();
    const job = queue.define("atomic");
    const undone = async (tx) => {
      await job.enqueue(tx, "undone");
      throw new Error("Changed my mind");
    };
    await expect(db.transaction(undone)).rejects.toThrow("Changed my mind");
    await db.transaction(async (tx) => {
      await expect(tx.transaction(undone)).rejects.toThrow("Changed my mind");
      await expect(job.enqueue(tx, 1n)).rejects.toMatchObject({ code: "INVALID_PAYLOAD" });
      expect(() => queue.worker(tx)).toThrow("not `tx`");
      await job.enqueue(tx, "kept");
    });
    expect(await rows()).toMatchObject([{ payload: "kept" }]);
  });
}) satisfies Cases;
