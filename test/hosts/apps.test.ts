// What apps and their tools do around the queue.

import { Writable } from "node:stream";
import { createQueue, unchecked } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { createDashboard } from "drizzle-jobs/dashboard";
import { testQueue } from "drizzle-jobs/testing";
import { eq, sql } from "drizzle-orm";
import { build } from "esbuild";
import pino from "pino";
import { expect, onTestFinished, test, vi } from "vitest";
import winston from "winston";
import { z } from "zod";
import * as schema from "../../examples/shop/schema.js";
import { loadBlock } from "../docs/load.js";
import { nextEvents } from "../support/events.js";
import { allJobs, errorOf, placeOrder } from "../support/queue-checks.js";
import { connect, openShop, postgresTest } from "../support/shop.js";

const { orders, jobSchedules } = schema;

postgresTest.for([
  ["passes values on", (real, key) => real[key]],
  [
    "binds methods",
    (real, key) => (typeof real[key] === "function" ? real[key].bind(real) : real[key]),
  ],
])("a lazy db that %s works, and is not opened before its use", async ([, get]) => {
  const { url, queue, worker } = await openShop();
  const open = vi.fn(() => connect(url, { max: 1 }));
  // With one connection, a query that left the one which the worker has taken would hang.
  const db = new Proxy({}, { get: (_, key) => get(open.mock.results[0]?.value ?? open(), key) });
  const admin = createAdmin(queue, db);
  createDashboard(queue, db, { authorize: () => true });
  expect(open).not.toHaveBeenCalled();

  const job = queue.define<number>("job", { link: (orderId) => ({ orderId }) });
  const started = worker({ pollInterval: "1h" }, db).handle(job, ({ complete }) =>
    complete((tx) => tx.update(orders).set({ paid: true })),
  );
  const completed = nextEvents(started, "completed");
  await started.start();
  const { id } = await db.transaction(async (tx) => job.enqueue(tx, await placeOrder(tx)));
  await completed;
  expect(await admin.get(id)).toMatchObject({ status: "completed" });
  expect(await db.$count(orders, eq(orders.paid, true))).toBe(1);
});

const MESSAGE = "100%s sure, %o";

async function failOnce(logger) {
  const { db, queue, worker } = await openShop();
  const job = queue.define("flaky", { maxAttempts: 1 });
  await job.enqueue(db);
  await worker({ logger })
    .handle(job, () => Promise.reject(new Error(MESSAGE)))
    .drain();
}

test.each([
  ["pino", "msg", (stream) => pino(stream)],
  [
    "winston",
    "message",
    (stream) => winston.createLogger({ transports: new winston.transports.Stream({ stream }) }),
  ],
])("%s gets the job's id and name, the stack, and the text as it is", async (_, key, make) => {
  const lines = [];
  const write = (chunk, _encoding, done) => done(void lines.push(JSON.parse(chunk)));
  await failOnce(make(new Writable({ write })));
  await expect
    .poll(() => lines)
    .toMatchObject([
      {
        id: 1,
        name: "flaky",
        error: { stack: expect.stringContaining("apps.test.ts") },
        [key]: expect.stringContaining(MESSAGE),
      },
    ]);
});

test("so does the console", async () => {
  const { format } = await import("node:util");
  const printed = [];
  const spy = vi
    .spyOn(console, "error")
    .mockImplementation((...args) => printed.push(format(...args)));
  onTestFinished(() => spy.mockRestore());
  await failOnce(console);
  expect(printed).toEqual([expect.stringMatching(/100%s sure, %o.*id: 1.*flaky.*apps\.test\.ts/s)]);
});

test("a module that is run again is pointed to hotReload, with which its new code counts", async () => {
  const { db, queue: strict } = await openShop();
  const load = (queue, payload) => ({
    job: queue.define("job", { payload }),
    note: queue.message("note"),
  });
  load(strict, z.string());
  expect((await errorOf(() => load(strict, z.string()))).message).toContain("hotReload: true");

  const queue = createQueue(schema, { hotReload: true });
  await load(queue, z.string()).job.enqueue(db, "old");
  const { job } = load(
    queue,
    z.coerce.string().transform((text) => text.toUpperCase()),
  );
  await job.enqueue(db, 1);
  expect((await job.claim(db, { limit: 2 })).map(({ payload }) => payload)).toEqual(["OLD", "1"]);
});

test("the schedule of a deleted row stops with one log line, until it is saved again", async () => {
  const { db, queue, worker, logs } = await openShop();
  const t = testQueue(queue, db);
  const remind = queue.define<number>("remind", { link: (orderId) => ({ orderId }) });
  const reminding = worker().handle(remind, () => {});
  const save = (key, payload) => remind.schedule(db, key, { cron: "@hourly", payload });
  const [gone, kept] = [await placeOrder(db), await placeOrder(db)];
  await save("gone", gone);
  await save("kept", kept);
  await db.delete(orders).where(eq(orders.id, gone));

  await t.advance("3h", reminding);
  expect(logs).toEqual([expect.stringMatching(/"gone" of "remind" made no job, and has stopped/)]);
  expect(await allJobs(db)).toHaveLength(3);
  expect(await db.$count(jobSchedules, sql`next_tick_at is null`)).toBe(1);

  await save("gone", kept);
  await t.advance("1h", reminding);
  expect(await allJobs(db)).toHaveLength(5);
});

test("a minified PermanentError keeps its name", async () => {
  const contents =
    'import { PermanentError } from "./src/errors.ts"; export default PermanentError';
  const stdin = { contents, resolveDir: process.cwd() };
  const options = { stdin, bundle: true, minify: true, format: "esm", write: false };
  const [{ text }] = (await build(options)).outputFiles;
  const { default: Minified } = await import(`data:text/javascript,${encodeURIComponent(text)}`);
  expect(Minified.name).not.toBe("PermanentError");
  expect(new Minified("No").name).toBe("PermanentError");
});

test("an unchecked schema keeps a result", async () => {
  const { db, queue } = await openShop();
  const job = queue.define("job", {
    payload: unchecked<{ n: number }>(),
    result: unchecked<number[]>(),
  });
  const { result } = await testQueue(queue, db).run(job, ({ payload }) => [payload.n], { n: 2 });
  expect(result).toEqual([2]);
});

postgresTest("with notify and listen off, nothing is sent that Hyperdrive lacks", async () => {
  const { url } = await openShop();
  const sent = [];
  const db = connect(url);
  db.$client.on("connect", (client) => {
    const query = client.query.bind(client);
    client.query = (config, ...rest) => sent.push(config.text ?? config) && query(config, ...rest);
  });
  const queue = createQueue(schema, { notify: false });
  const [job, child, note] = [queue.define("job"), queue.define("child"), queue.message("note")];
  const { id } = await job.enqueue(db, null, { uniqueKey: 1 });
  await note.send(db, id);
  await queue
    .worker(db, { listen: false })
    .handle(child, ({ complete }) => complete(placeOrder))
    .handle(job, ({ receive, call }) => receive("a", note).then(() => call("b", child)))
    .drain();

  expect((await allJobs(db)).map(({ status }) => status)).toEqual(["completed", "completed"]);
  expect(sent.join()).toContain("set local");
  expect(sent.filter((text) => /advisory|pg_notify|^listen/.test(text))).toEqual([]);
  // RDS Proxy pins a session for `set_config`. Only the write that ends the call has one.
  expect(sent.filter((text) => /set_config/.test(text))).toEqual([
    expect.stringContaining('insert into "job_steps"'),
  ]);
});

postgresTest("the Next.js setup of the docs can be run again, and keeps its pool", async () => {
  vi.stubEnv("DATABASE_URL", (await openShop()).url);
  const load = () => loadBlock("docs/hosts.md", "next.ts", { "./schema.js": schema });
  const [first, { db, queue }] = [await load(), await load()];
  onTestFinished(() => {
    delete globalThis.db;
    return db.$client
      .on("error", () => {})
      .end()
      .finally(vi.unstubAllEnvs);
  });
  queue.define("job");
  await queue.define("job").enqueue(db);
  expect(await allJobs(first.db)).toHaveLength(1);
  expect(db).toBe(first.db);
});
