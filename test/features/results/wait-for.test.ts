import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect, test } from "vitest";
import { z } from "zod";
import { gate } from "../../support/events.js";
import { allJobs, errorOf, range } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";
import { launchWorkers } from "../../support/worker-processes.js";

test("waitFor sees progress, outlasts a failed attempt, and gives the result as its schema reads it", async () => {
  const { db, queue, worker } = await openShop();
  const render = queue.define("render", {
    result: z.string().transform((text) => new URL(text)),
    backoff: 0,
  });
  const { id } = await render.enqueue(db);
  const [seen, reported] = [gate(), []];
  const onProgress = (progress) => seen.open(void reported.push(progress));
  const result = render.waitFor(db, id, { onProgress, timeout: "1m" });
  await worker()
    .handle(render, async (job) => {
      if (job.attempt === 1) throw new Error("Not yet");
      await job.progress({ pages: 1 });
      await seen.opened;
      job.progress({ pages: 2 });
      return "file:///report.pdf";
    })
    .drain();

  expect(await result).toEqual(new URL("file:///report.pdf"));
  expect(reported).toEqual([{ pages: 1 }, { pages: 2 }]);
  expect(await render.waitFor(db, id)).toEqual(await result);
});

test("waitFor says why there is no result", async () => {
  const { db, queue } = await openShop();
  const render = queue.define("render");
  const [failed, cancelled, pending] = await render.enqueueMany(db, [1, 2, 3]);
  await queue.fail(db, (await render.claim(db))[0], new PermanentError("Out of paper"));
  await queue.cancel(db, cancelled.id);

  const reasons = [
    [() => render.waitFor(db, failed.id), "JOB_FAILED", "Out of paper"],
    [() => render.waitFor(db, cancelled.id), "CANCELLED", "was cancelled"],
    [() => render.waitFor(db, pending.id, { timeout: 50 }), "TIMED_OUT", `Job ${pending.id}`],
    [() => render.waitFor(db, 404), "UNKNOWN_JOB", "404"],
    [() => queue.define("other").waitFor(db, pending.id), "UNKNOWN_JOB", '"other"'],
    [() => db.transaction((tx) => render.waitFor(tx, pending.id)), "INVALID_OPTION", "not `tx`"],
  ];
  for (const [wait, code, text] of reasons) {
    expect(await errorOf(wait)).toMatchObject({ code, message: expect.stringContaining(text) });
  }

  const request = new AbortController();
  const waiting = render.waitFor(db, pending.id, { signal: request.signal });
  request.abort("The client left");
  await expect(waiting).rejects.toBe("The client left");
  expect(await render.claim(db)).toMatchObject([{ id: pending.id }]);
});

postgresTest("waitFor outlasts the loss of its connection", async () => {
  const { url, db, queue } = await openShop();
  const render = queue.define("render", { result: z.string() });
  const { id } = await render.enqueue(db);
  const [job] = await render.claim(db);
  const app = await begin(url);
  await app.tx.execute(sql`lock table jobs`);
  const result = render.waitFor(db, id, { timeout: "1m" });
  await someoneWaitsForLock(db);
  await app.tx.execute(sql`select pg_terminate_backend(pid) from pg_locks where relation = 'jobs'::regclass and not granted
    and database = (select oid from pg_database where datname = current_database())`);
  await queue.complete(app.tx, job, "done");
  await app.commit();
  expect(await result).toBe("done");
});

postgresTest("500 waits for jobs of another process share their statements", async () => {
  const { url, db, queue } = await openShop();
  const render = queue.define("render");
  await launchWorkers(1, url, { render: {} });
  const sizes: number[] = [];
  const logQuery = (_, [ids]) => sizes.push(ids.split(",").length);
  const counted = drizzle(db.$client, { logger: { logQuery } });

  const enqueued = await render.enqueueMany(db, range(500));
  await Promise.all(enqueued.map(({ id }) => render.waitFor(counted, id, { timeout: "1m" })));
  expect(sizes[0]).toBe(500);
  expect((await allJobs(db)).filter((job) => job.status !== "completed")).toEqual([]);
});

postgresTest("a burst of progress is merged, and the last value is kept", async () => {
  const { db, queue, worker } = await openShop();
  const render = queue.define("render");
  await render.enqueue(db);
  let writes = 0;
  const logQuery = (query: string) => query.includes("set progress") && writes++;
  await worker({}, drizzle(db.$client, { logger: { logQuery } }))
    .handle(render, (job) => {
      for (const n of range(1_000)) job.progress(n);
    })
    .drain();
  expect(await allJobs(db)).toMatchObject([{ status: "completed", progress: 999 }]);
  expect(writes).toBe(2);
});

postgresTest("progress is not lost to a short lock on the job's row", async () => {
  const { url, db, queue, worker } = await openShop();
  const render = queue.define("render");
  await render.enqueue(db);
  const app = await begin(url);
  const secondTry = gate();
  let tries = 0;
  const logQuery = (query: string) =>
    query.includes("set progress") && ++tries === 2 && secondTry.open();
  await worker({}, drizzle(db.$client, { logger: { logQuery } }))
    .handle(render, async (job) => {
      await app.tx.execute(sql`select from jobs for update`);
      const stored = job.progress("half");
      await Promise.race([secondTry.opened, stored]);
      await app.commit();
    })
    .drain();
  expect(await allJobs(db)).toMatchObject([{ status: "completed", progress: "half" }]);
});
