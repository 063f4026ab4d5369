// A process of an earlier release that is busy during an upgrade: the app, or a worker. Between them they lock
// `orders`, `jobs`, `job_limits` and `job_schedules` in several orders.
import { setTimeout as sleep } from "node:timers/promises";
import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { input, tell, told } from "../../support/child.js";

const { createQueue, schema } = await import(input.release);
const { jobs, orders } = schema;
const db = drizzle(input.url);
const queue = createQueue(schema);
const charge = queue.define("charge", { link: (orderId) => ({ orderId }) });
const mail = queue.define("mail", { limit: { concurrency: 4 } });
const sync = queue.define("sync");
const tick = queue.define("tick", { schedule: "* * * * * *" });

/** Since the last report: how often each thing was done, its longest time in milliseconds, and all errors. */
let seen = { counts: {}, longest: {}, errors: [] };
const failed = (error) => void seen.errors.push((error.cause ?? error).message);
const count = (what: string) => {
  seen.counts[what] = (seen.counts[what] ?? 0) + 1;
};

async function work() {
  const worker = queue.worker(db, { concurrency: 5, logger: false });
  worker.on("error", ({ error }) => failed(error)).on("completed", () => count("job"));
  worker.handle(charge, (job) =>
    job.complete(async (tx) => {
      await tx.update(orders).set({ paid: true }).where(eq(orders.id, job.payload));
      await mail.enqueue(tx, job.payload);
    }),
  );
  for (const definition of [mail, sync, tick]) worker.handle(definition, () => {});
  await worker.start();
}

async function timed(what: string, action: () => Promise<unknown>) {
  const start = performance.now();
  await action().catch(failed);
  count(what);
  seen.longest[what] = Math.max(seen.longest[what] ?? 0, performance.now() - start);
}

const place = () =>
  db.transaction(async (tx) => {
    const [order] = await tx.insert(orders).values({ customer: "Ada", totalCents: 1 }).returning();
    await charge.enqueue(tx, order.id);
  });
const any = (below: number) => Math.ceil(Math.random() * below);

const ACTIONS: [string, () => Promise<unknown>][] = [
  ["enqueue", place],
  ["enqueue", () => sync.enqueue(db, null, { uniqueKey: any(20) })],
  ["enqueue", () => sync.enqueue(db, null, { fifoKey: any(20) })],
  [
    "read",
    () =>
      db
        .select()
        .from(jobs)
        .where(eq(jobs.orderId, any(input.orders))),
  ],
  // Its foreign key updates `jobs`.
  ["delete", () => db.execute(sql`delete from orders where id = ${any(input.orders)}`)],
];

if (input.role === "worker") await work();
else {
  for (const [what, action] of ACTIONS) {
    void (async () => {
      for (;;) await timed(what, action).then(() => sleep(20));
    })();
  }
}

await tell("ready");
for (;;) {
  const { turn } = await told<{ turn: number }>("report");
  void tell("report", { turn, ...seen });
  seen = { counts: {}, longest: {}, errors: [] };
}
