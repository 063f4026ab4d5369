import { createQueue } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { createDashboard } from "drizzle-jobs/dashboard";
import { eq } from "drizzle-orm";
import { expect, onTestFinished, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { nextEvents } from "../support/events.js";
import { allJobs, placeOrder } from "../support/queue-checks.js";
import { connect, openShop, postgresTest } from "../support/shop.js";
import { loadBlock } from "./load.js";

const { orders } = schema;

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
  // RDS Proxy pins a session for `set_config`. The call has it as it adds its child, and as it ends.
  // A claim that waits for a lock has it too, and a poll that overlaps the worker's own claim can cause one.
  const waitsForLock = /^\s*with claimed as.*for no key update\)/s;
  expect(sent.filter((text) => /set_config/.test(text) && !waitsForLock.test(text))).toEqual([
    expect.stringMatching(/^insert into "jobs".*"dj_caller"/),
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
