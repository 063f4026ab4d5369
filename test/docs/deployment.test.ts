import { randomUUID } from "node:crypto";
import { createAdmin } from "drizzle-jobs/admin";
import { createDashboard } from "drizzle-jobs/dashboard";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { jobAttempts, jobSchedules, jobs, orders } from "../../examples/shop/schema.js";
import { linkIn, SAME_ORIGIN } from "../dashboard/support.js";
import { withClient } from "../support/databases.js";
import { aborted, eventually, nextEvents } from "../support/events.js";
import { connect, openShop, postgres, postgresTest } from "../support/shop.js";
import { codeBlocks } from "./markdown.js";

const blocks = codeBlocks("docs/deployment.md", "sql").map(({ code }) => code);

/** A shop with a `db` for each role on the page, which has the page's grants and no others. */
async function shopWithRoles() {
  const suffix = randomUUID().slice(0, 8);
  const roles = ["producer", "app", "worker"].map((role) => `${role}_${suffix}`);
  const admin = (query: string) => withClient(postgres.url, (client) => client.query(query));
  await admin(roles.map((role) => `create role ${role};`).join(""));
  onTestFinished(async () => void (await admin(`drop role ${roles}`))); // after the database

  const shop = await openShop();
  const grants = blocks.filter((code) => code.startsWith("grant")).join("");
  await shop.db.execute(grants.replaceAll(/ to (\w+);/g, ` to $1_${suffix};`));
  const [asProducer, asApp, asWorker] = roles.map((role) =>
    connect(shop.url, { options: `-c role=${role}` }),
  );
  return { ...shop, asProducer, asApp, asWorker };
}

postgresTest("a producer can enqueue, and no more", async () => {
  const { db, queue, asProducer } = await shopWithRoles();
  const job = queue.define("granted", { link: () => ({ orderId: 1 }) });
  await db.insert(orders).values({ customer: "Ada", totalCents: 1 });

  const { id } = await asProducer.transaction((tx) => job.enqueue(tx, "private"));
  await job.enqueueMany(asProducer, [1, 2], { fifoKey: "key", delay: "1h" });
  const denied = { cause: { code: "42501" } };
  await expect(asProducer.select().from(jobs)).rejects.toMatchObject(denied);
  await expect(queue.cancel(asProducer, id)).rejects.toMatchObject(denied);
  expect(await db.$count(jobs)).toBe(3);
});

postgresTest("an app's grants cover all but running jobs", async () => {
  const { queue, asApp } = await shopWithRoles();
  const job = queue.define("granted");
  const { id } = await job.enqueue(asApp, null, { uniqueKey: "key", debounce: "1h" });
  await job.enqueue(asApp, null, { dependsOn: [id] });
  await job.pause(asApp);
  await job.resume(asApp);
  await job.schedule(asApp, "key", { cron: "@daily" });
  expect(await job.unschedule(asApp, "key")).toBe(true);

  expect(await queue.message("note").send(asApp, id)).toBe(1);
  expect(await queue.cancel(asApp, id)).toBe(1);
  await expect(job.waitFor(asApp, id)).rejects.toThrow(/cancelled/);
  expect(await queue.retry(asApp, id)).toBe(1);
});

postgresTest("an app's grants cover onCancelled, and a retry from a step", async () => {
  const { queue, worker, asApp, asWorker } = await shopWithRoles();
  const job = queue.define("granted", { onCancelled: queue.define("undo") });
  const { id } = await job.enqueue(asApp);
  await worker({}, asWorker)
    .handle(job, ({ sleep }) => sleep("rest", "1h"))
    .drain();
  expect(await queue.cancel(asApp, id)).toBe(1);
  expect(await queue.retry(asApp, id, { from: "rest" })).toBe(1);
});

postgresTest("an app's grants cover the admin API and the dashboard's changes", async () => {
  const { db, queue, worker, asApp, asWorker } = await shopWithRoles();
  const job = queue.define("granted");
  const { id } = await job.enqueue(asApp);
  await worker({}, asWorker)
    .handle(job, ({ sleep }) => sleep("rest", "1h"))
    .drain();

  const admin = createAdmin(queue, asApp);
  expect((await admin.stats()).names[0].workers.lastSeenAt).toBeInstanceOf(Date);
  expect(await admin.get(id)).toMatchObject({ id });

  const dashboard = createDashboard(queue, asApp, { authorize: () => true });
  const ask = (query, init?) => dashboard(new Request(`https://shop.example/${query}`, init));
  const question = await ask("?view=confirm&action=cancel&all=on&name=granted");
  const page = await (await ask(question.headers.get("location"))).text();
  await ask(linkIn(page, 'method="post" action'), SAME_ORIGIN);
  expect(await db.select().from(jobs)).toMatchObject([{ status: "cancelled" }]);
});

postgresTest("a worker's grants cover schedules, limits, keys and steps", async () => {
  const { db, queue, worker, asWorker } = await shopWithRoles();
  const job = queue.define("granted", {
    schedule: "@yearly",
    keyLimit: { key: String, rate: { max: 10, per: "1h" } },
  });
  const limited = worker({}, asWorker).handle(job, ({ step }) => step("one", () => 1));
  const { id } = await job.enqueue(db, "parent");
  await job.enqueue(db, "child", { dependsOn: [id], fifoKey: "key" });
  await limited.drain();
  await db.update(jobSchedules).set({ nextTickAt: sql`date_trunc('year', now(), 'UTC')` });
  await limited.drain();
  expect(await db.select().from(jobs)).toMatchObject(Array(3).fill({ status: "completed" }));
});

postgresTest("a worker's grants cover all that it does", async () => {
  const { db, queue, worker, asWorker } = await shopWithRoles();
  const job = queue.define("granted", { backoff: 0, retention: { completed: 0 } });
  await job.enqueue(db, "abandoned");
  await job.claim(db, { lease: 1 });
  await job.enqueueMany(db, ["flaky", "transactional", "long"]);

  const errors = [];
  const limited = worker({ lease: "1s", pollInterval: 50 }, asWorker)
    .on("error", ({ error }) => errors.push(error))
    .handle(job, ({ payload, attempt, signal, complete }) => {
      if (payload === "flaky" && attempt === 1) throw new Error("Not now");
      if (payload === "transactional") return complete(() => {});
      return payload === "long" ? aborted(signal) : undefined;
    });
  const completed = nextEvents(limited, "completed", 3);
  await limited.start();
  await completed;

  const renewed = sql`${jobs.lockedUntil} > ${jobs.lockedAt} + interval '1 s'`;
  const left = () => db.select({ status: jobs.status, renewed }).from(jobs);
  await eventually(async () => expect(await left()).toMatchObject([{ renewed: true }]));
  await limited.stop({ grace: 0 });

  expect(await left()).toMatchObject([{ status: "pending" }]);
  expect(await db.$count(jobAttempts)).toBe(0);
  expect(errors.filter((error) => error.cause?.code === "42501")).toEqual([]);
});

test("the autovacuum settings apply", async () => {
  const { db } = await openShop();
  await db.execute(blocks.find((code) => code.includes("autovacuum")));
  const { rows } = await db.execute("select reloptions from pg_class where relname = 'jobs'");
  expect(rows[0].reloptions).toContain("autovacuum_vacuum_scale_factor=0");
});

test("one definition serves several shards, and each job runs on its own", async () => {
  const [first, second] = [await openShop(), await openShop()];
  const job = first.queue.define("sharded");
  await job.enqueue(first.db, "first");
  await job.enqueue(second.db, "second");

  for (const { db } of [first, second]) {
    await first
      .worker({}, db)
      .handle(job, ({ payload, complete }) =>
        complete((tx) => tx.insert(orders).values({ customer: payload, totalCents: 1 })),
      )
      .drain();
  }
  expect(await first.db.select().from(orders)).toMatchObject([{ customer: "first" }]);
  expect(await second.db.select().from(orders)).toMatchObject([{ customer: "second" }]);
});
