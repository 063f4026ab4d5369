// Writes 0.1.0.sql, by running that release. It needs a checkout of it (commit be557f4), built:
//
//   npx tsx test/upgrade/make-fixture.ts <that checkout>
import { readFile, writeFile } from "node:fs/promises";
import { resolve } from "node:path";
import { pathToFileURL } from "node:url";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { integer } from "drizzle-orm/pg-core";
import { drizzle as onProxy } from "drizzle-orm/pg-proxy";
import { PostgresServer } from "../support/postgres-server.js";
import { defineJobs, LONG, PAYLOADS, TRACE } from "./definitions.js";

Error.stackTraceLimit = 0; // stored errors would hold this machine's paths

const release = resolve(process.argv[2]);
const { createQueue, jobTables } = await import(pathToFileURL(`${release}/dist/esm/index.js`).href);
const tables = jobTables({ columns: { orderId: integer("order_id") } });
const queue = createQueue(tables);
const job = defineJobs(queue);

const server = await PostgresServer.create({ fsync: "off", timezone: "UTC" });
const db = drizzle(server.url());
db.$client.on("error", () => {}); // removing the server cuts its connections

const add = async (to, label, options?) => (await to.enqueue(db, label, options)).id;
const take = async (from, lease = LONG) => (await from.claim(db, { lease }))[0];
const complete = async (from, result?) => queue.complete(db, await take(from), result);
const fail = async (from) => queue.fail(db, await take(from), new Error("It broke"));
const drain = (on, handler) => queue.worker(db, { logger: false }).handle(on, handler).drain();
const wait = (seconds) => db.execute(`select pg_sleep(${seconds})`);
const abandon = async (from) => (await take(from, "1ms")) && wait(0.01);

async function attempts() {
  await add(job.history, "completed");
  await complete(job.history, "its result");
  await add(job.history, "failed");
  await fail(job.history);
  await fail(job.history);
  await queue.cancel(db, await add(job.history, "cancelled"));

  await job.flaky.enqueueMany(db, ["in backoff", "snoozed", "steps"]);
  await add(job.flaky, "one attempt left", { maxAttempts: 2 });
  await drain(job.flaky, async ({ payload, snooze, step, progress }) => {
    if (payload === "snoozed") return snooze(LONG);
    if (payload === "steps") {
      await step("charge", () => ({ by: "0.1.0" }));
      await step("no value", () => {});
      await progress({ percent: 50 });
    }
    throw new Error("Not now", { cause: new Error("The reason") });
  });
  await add(job.slow, "timed out");
  await drain(job.slow, () => new Promise(() => {}));
}

async function leases() {
  await job.leased.enqueueMany(db, ["live lease", "run-out lease"]);
  await take(job.leased);
  await abandon(job.leased);
  for (const name of ["suspect", "killer"]) {
    await add(job[name], name);
    for (let times = 0; times < 3; times++) await abandon(job[name]);
  }

  // A worker that dies as soon as it has claimed ahead: no statement of its is answered again.
  await job.quick.enqueueMany(db, Array(8).fill("quick"));
  await new Promise((died) => {
    let dead = false;
    const dying = onProxy(async (text, values) => {
      const answer = dead || (await db.$client.query(text, values));
      dead ||= (await db.$count(tables.jobs, sql`claimed_ahead and status = 'processing'`)) > 0;
      return dead ? new Promise(() => died(null)) : answer;
    });
    const worker = queue.worker(dying, { concurrency: 1, lease: "2s", logger: false });
    worker.handle(job.quick, () => {}).start();
  });
  await wait(2);
}

async function keysAndLimits() {
  await add(job.keyed, "throttled", { uniqueKey: "throttled", throttle: LONG });
  await complete(job.keyed);
  await add(job.keyed, "unique", { uniqueKey: "unique" });
  await add(job.keyed, "debounced", { uniqueKey: "debounced", debounce: LONG });

  await job.perTenant.enqueueMany(db, ["a used the rate", "a over the rate"]);
  await complete(job.perTenant);
  await add(job.perTenant, "b with a key");
  const row = db.select({ payload: sql`'c from a query'::text` }).from(sql`(select) as one`);
  await job.perTenant.enqueueFrom(db, row);
  await add(createQueue(tables).define("per-tenant"), "d from before the limit");
  await job.rated.enqueueMany(db, ["used the rate", "over the rate"]);
  await complete(job.rated);
  await job.single.enqueueMany(db, ["has the slot", "wants the slot"]);
  await take(job.single);
  await add(job.paused, "paused");
  await job.paused.pause(db);
}

async function schedules() {
  await drain(job.declared, () => {});
  // One schedule ticks while its name is paused, so that its job stays pending.
  await job.scheduled.schedule(db, "gone", { cron: "* * * * * *", payload: "ticked" });
  await job.scheduled.pause(db);
  await wait(1);
  await drain(job.scheduled, () => {});
  await job.scheduled.unschedule(db, "gone");
  await job.scheduled.resume(db);
  for (const catchUp of ["latest", "all"]) {
    const options = { cron: "0 8 * * *", timeZone: "Asia/Tokyo", catchUp, payload: catchUp };
    await job.scheduled.schedule(db, catchUp, options);
  }
}

/** Last of all, since any later claim would follow up the marks in `to_review`. */
async function waitingJobs() {
  const line = (fifoKey, label, more?) => add(job.fifo, label, { fifoKey, ...more });
  await line("blocked", "blocked 1", { blockOnFailure: true });
  await line("blocked", "blocked 2");
  await fail(job.fifo);
  const earlier = await line("retried", "retried 1");
  await fail(job.fifo);
  await line("retried", "retried 2", { delay: LONG });
  await line("retried", "retried 3");
  await line("passed", "passed 1");
  await line("passed", "passed 2");
  const holder = await take(job.fifo);
  for (const place of [1, 2, 3]) await line("held", `held ${place}`, { priority: place });

  const child = (label, ...dependsOn) => add(job.child, label, { dependsOn });
  await child("child of failed", await add(job.parent, "failed parent"));
  await fail(job.parent);
  const done = await add(job.parent, "completed parent");
  await child("child of completed", done);
  await child("child of two", done, await add(job.parent, "delayed parent", { delay: LONG }));
  const parent = await take(job.parent);

  await queue.complete(db, parent, "from 0.1.0");
  await queue.complete(db, holder);
  await queue.retry(db, earlier);
  await child("new child", done);
  await line("new", "new 1");
}

async function pendingJobs() {
  await add(job.plain, "low", { priority: -5 });
  await add(job.plain, "pending");
  await add(job.plain, "high", { priority: 5 });
  await add(job.plain, "delayed", { delay: LONG });
  const telemetry = { enqueue: (_, insert) => insert(TRACE), startAttempt() {} };
  await add(createQueue(tables, { telemetry }).define("plain"), "traced");
  await job.payloads.enqueueMany(db, PAYLOADS);
}

try {
  await db.execute(await readFile(`${release}/drizzle/0000_shop.sql`, "utf8"));
  await db.execute("insert into orders (customer, total_cents) values ('Ada', 1)");
  for (const store of [pendingJobs, attempts, leases, keysAndLimits, schedules, waitingJobs]) {
    await store();
  }
  const flags = ["--data-only", "--inserts", server.url()];
  const rows = (await server.run("pg_dump", flags)).stdout.match(/^INSERT .*|^.*setval.*/gm);
  const head = `-- Written by make-fixture.ts at ${new Date().toISOString()}`;
  await writeFile(new URL("0.1.0.sql", import.meta.url), `${[head, ...rows].join("\n")}\n`);
} finally {
  await server.remove();
}
process.exit(); // the worker that died still has timers
