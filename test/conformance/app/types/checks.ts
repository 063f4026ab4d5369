// Compiled against the packed package under each Drizzle version. Each expected error has to occur.
import { createQueue, type JobStatus, jobTables } from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { eq } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { text } from "drizzle-orm/pg-core";
import { drizzle as onProxy } from "drizzle-orm/pg-proxy";
import { drizzle as onPglite } from "drizzle-orm/pglite";
import { drizzle as onPostgresJs } from "drizzle-orm/postgres-js";
import { config } from "./drizzle.js";
import * as tables from "./tables.js";

type Same<A, B> =
  (<T>() => T extends A ? 1 : 2) extends <T>() => T extends B ? 1 : 2 ? true : false;
declare function typeOf<Actual>(value: Actual): {
  is<Expected>(...mismatch: Same<Actual, Expected> extends true ? [] : [never]): void;
};

const { orders, jobs } = tables;
const db = drizzle("", config);
const queue = createQueue(tables);
const ship = queue.define<{ orderId: number; at: Date }>("ship", {
  link: ({ orderId }) => ({ orderId, tenant: "a" }),
});
const payload = { orderId: 1, at: new Date() };

export async function tableTypes() {
  const [row] = await db.select().from(orders).innerJoin(jobs, eq(jobs.orderId, orders.id));
  typeOf(row.jobs.id).is<number>();
  typeOf(row.jobs.status).is<JobStatus>();
  typeOf(row.jobs.runAt).is<Date>();
  typeOf(row.jobs.finishedAt).is<Date | null>();
  typeOf(row.jobs.orderId).is<number | null>();
  typeOf(row.jobs.payload).is<unknown>();
  if (ship.is(row.jobs)) typeOf(row.jobs.payload.at).is<string>();

  const order = await db.query.orders.findFirst({ with: { jobs: { with: { attempts: true } } } });
  typeOf(order?.jobs[0].attempts[0].error.message).is<string | undefined>();

  const prefixed = jobTables({ prefix: "queue_" }).jobs;
  const [pair] = await db.select().from(prefixed).innerJoin(orders, eq(prefixed.id, orders.id));
  typeOf(pair.queue_jobs.name).is<string>();

  await db.insert(stock.jobs).values({ name: "ship", payload });
  // @ts-expect-error the required column is missing
  await db.insert(jobs).values({ name: "ship", payload });
  // @ts-expect-error no such status
  eq(jobs.status, "done");
  // @ts-expect-error the stock table has no such column
  stock.jobs.orderId;
  // @ts-expect-error the table has that column already
  jobTables({ columns: { status: text() } });
}

export async function queueTypes() {
  createQueue(stock).define("plain");
  createQueue(tables, { context: () => ({ at: new Date() }) })
    .worker(db)
    .use((job) => {
      typeOf(job.link.orderId).is<number | null>();
      typeOf(job.link.tenant).is<string>();
      typeOf(job.context?.at).is<string | undefined>();
    });
  // @ts-expect-error a table is missing
  createQueue({ jobs });
  // @ts-expect-error that is the app's own table
  createQueue({ ...tables, jobs: orders });
  // @ts-expect-error the required column needs a link
  queue.define("unlinked");
  // @ts-expect-error a misspelt column
  queue.define("misspelt", { link: () => ({ tenant: "a", orderID: 1 }) });
  // @ts-expect-error a value of the wrong type
  queue.define("mistyped", { link: () => ({ tenant: 1 }) });
  // @ts-expect-error a payload of the wrong type
  await ship.enqueue(db, { ...payload, orderId: "1" });
  await db.transaction(async (tx) => {
    await ship.enqueue(tx, payload);
    await queue.cancel(tx, eq(jobs.orderId, 1));
  });
}

export async function selectTypes() {
  const [payload, link] = [{ orderId: orders.id, at: jobs.runAt }, { tenant: jobs.tenant }];
  const joined = eq(jobs.orderId, orders.id);
  await ship.enqueueFrom(db, db.select({ payload, link }).from(orders).innerJoin(jobs, joined));
  const wrong = db.select({ payload: { orderId: jobs.name, at: jobs.runAt }, link }).from(jobs);
  // @ts-expect-error a selected column of the wrong type
  await ship.enqueueFrom(db, wrong);
}

export function workerTypes() {
  queue.worker(db).handle(ship, (job) =>
    job.complete(async (tx) => {
      typeOf(job.payload.at).is<string>();
      typeOf((await tx.query.orders.findMany())[0].paid).is<boolean>();
      // @ts-expect-error the transaction knows the app's tables
      await tx.update(orders).set({ paid: "yes" });
    }),
  );

  const postgresJs = queue.worker(onPostgresJs("", config));
  postgresJs.handle(ship, (job) => job.complete((tx) => tx.query.orders.findMany()));
  const pglite = queue.worker(onPglite("", config));
  pglite.handle(ship, (job) => job.complete((tx) => tx.query.orders.findMany()));
  queue.worker(onProxy(async () => ({ rows: [] })));
}

const link = () => ({ tenant: "a" });
declare function schemaOf<Value>(): {
  "~standard": {
    version: 1;
    vendor: string;
    validate(value: unknown): { value: Value };
    types?: { input: Value; output: Value };
  };
};

export async function waitTypes() {
  const approved = queue.message("approved", schemaOf<{ by: string }>());
  const declined = queue.message("declined", schemaOf<number>());
  const render = queue.define("render", {
    payload: schemaOf<number>(),
    result: schemaOf<string>(),
    link,
  });

  await db.transaction(async (tx) => {
    typeOf(await approved.send(tx, eq(jobs.orderId, 1), { by: "Ada" })).is<number>();
    // @ts-expect-error data of the wrong type
    await approved.send(tx, 1, { by: 1 });
  });

  queue.worker(db).handle(ship, async (job) => {
    await job.sleep("rest", "1h");
    // @ts-expect-error that is no time
    await job.sleep("rest", true);
    typeOf((await job.receive("answer", approved)).data.by).is<string>();
    const either = await job.receive("either", [approved, declined], { timeout: "7d" });
    // @ts-expect-error the time may have run out
    either.name;
    if (either?.name === "declined") typeOf(either.data).is<number>();

    typeOf(await job.call("one", render, 1)).is<string>();
    // @ts-expect-error a payload of the wrong type
    await job.call("one", render, "1");
    // @ts-expect-error a child cannot be a duplicate
    await job.call("one", render, 1, { uniqueKey: 1 });
    const [child] = await job.callMany("all", render, [1, 2]);
    if (child.status === "completed") typeOf(child.result).is<string>();
    else typeOf(child.error.message).is<string>();
    typeOf(job.link.orderId).is<number | null>();
  });
}

export async function optionTypes() {
  queue.define("grouped", { link, limit: { group: "crm", concurrency: 1 } });
  // @ts-expect-error only a name's limit has a group
  queue.define("keyed", { link, keyLimit: { key: () => 1, group: "crm" } });

  const cleanUp = queue.define<number>("clean-up", { link });
  queue.define<number>("counted", { link, onFailed: cleanUp });
  // @ts-expect-error that job takes another payload
  queue.define<string>("worded", { link, onFailed: cleanUp });

  await cleanUp.enqueue(db, 1, { dependsOn: [1], onParentFailure: "cancel" });
  // @ts-expect-error no such choice
  await cleanUp.enqueue(db, 1, { dependsOn: [1], onParentFailure: "fail" });
}
