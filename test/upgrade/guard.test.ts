// Workers and apps of 0.2.0 beside today's, on today's schema. In each test, a job with rows is within reach of
// an old worker, which would see no steps or messages. rolling.test.ts has all of it at once, in processes.
import { createAdmin } from "drizzle-jobs/admin";
import { sql } from "drizzle-orm";
import { expect, onTestFinished } from "vitest";
import { jobs } from "../../examples/shop/schema.js";
import { eventually, gate } from "../support/events.js";
import { allJobs, statuses } from "../support/queue-checks.js";
import { openShop, postgresTest } from "../support/shop.js";
import { queueOf } from "./releases.js";

const REFUSED = /cannot cast jsonb array/;

/** One name and one message on both releases. Its handler takes a step, and then gives the message's data. */
async function bothReleases(options = {}) {
  const { db, queue } = await openShop();
  const ran: string[] = [];
  const on = (release: string, queue) => {
    const flow = queue.define("flow", { maxAttempts: 1, ...options });
    const note = queue.message("note");
    const handler = async (job) => {
      if (job.payload === "plain") return;
      await job.step("first", () => void ran.push(`${release} first`));
      await job.receive("wait", note);
      ran.push(`${release} got it`);
    };
    const worker = (handle = handler, more = {}) => {
      const created = queue.worker(db, { logger: false, ...more }).handle(flow, handle);
      onTestFinished(() => created.stop({ grace: 0 }));
      return created;
    };
    return { queue, flow, note, worker };
  };
  return { db, ran, old: on("old", await queueOf("0.2.0")), today: on("today", queue) };
}

postgresTest.for([
  ["no limit", {}],
  ["a limit", { limit: { concurrency: 5 } }],
  ["a rate", { limit: { rate: { max: 2, per: "1h" } } }],
  ["a limit per key", { keyLimit: { key: () => "key", concurrency: 1 } }],
] as const)("an old worker cannot claim a job that has rows, with %s", async ([, options]) => {
  const { db, ran, old, today } = await bothReleases(options);
  const { id } = await old.flow.enqueue(db, null, { timeout: "1m" });
  await today.worker().drain();
  await old.note.send(db, id);

  const before = await allJobs(db);
  await expect(old.worker().drain()).rejects.toThrow(REFUSED);
  await expect(old.flow.claim(db)).rejects.toThrow(REFUSED);
  expect(await allJobs(db)).toEqual(before);
  await today.worker().drain();
  expect(ran).toEqual(["today first", "today got it"]);
});

postgresTest(
  "an old worker that passes a key on completes its job, and leaves the next",
  async () => {
    const { db, ran, old, today } = await bothReleases();
    // A worker claims in passing only while its jobs and polls are quick, so it may take a few rounds.
    await eventually(async () => {
      await db.delete(jobs);
      const plain = await old.flow.enqueueMany(db, Array(30).fill("plain"), { fifoKey: "line" });
      const { id } = await old.flow.enqueue(db, null, { fifoKey: "line" });
      await today.note.send(db, id);
      await expect.soft(old.worker().drain()).rejects.toThrow(REFUSED);
      expect.soft(await statuses(db)).toEqual([...plain.map(() => "completed"), "pending"]);
      // A job that was claimed in passing became due in that very statement.
      expect(await db.$count(jobs, sql`id = ${plain.at(-1).id} and locked_at = run_at`)).toBe(1);
    });
    await today.worker().drain();
    expect(ran).toEqual(["today first", "today got it"]);
  },
);

postgresTest.for(["old", "today"] as const)(
  "a message outlasts a debounced enqueue by %s, which replaces the job's options",
  async (by) => {
    const { db, ran, ...apps } = await bothReleases();
    const options = { uniqueKey: "key", debounce: 0, maxWait: "1h" };
    const { id } = await apps[by].flow.enqueue(db, null, options);
    await apps.today.note.send(db, id);
    expect(await apps[by].flow.enqueue(db, null, options)).toEqual({ id, duplicate: true });
    await apps.old.worker().drain();
    expect(ran).toEqual(["old first", "old got it"]);
  },
);

postgresTest("today's worker gets the message of a debounced job", async () => {
  const { db, ran, today } = await bothReleases();
  const { id } = await today.flow.enqueue(db, null, { uniqueKey: "key", debounce: 0 });
  await today.note.send(db, id);
  await today.worker().drain();
  expect(ran).toEqual(["today first", "today got it"]);
});

postgresTest(
  "today's sender reaches a job that an old worker is running, or has parked",
  async () => {
    const { db, ran, old, today } = await bothReleases();
    const [running, parked] = await old.flow.enqueueMany(db, ["running", "parked"]);
    await old
      .worker(async (job) => {
        if (job.id === running.id) await today.note.send(db, job.id);
        await job.receive("wait", old.note);
        ran.push(job.payload);
      })
      .drain();
    expect(ran).toEqual(["running"]);
    await today.note.send(db, parked.id);
    await old.worker().drain();
    expect(ran).toEqual(["running", "old first", "old got it"]);
  },
);

postgresTest("an old handler that stirs after an admin's wake leaves the steps alone", async () => {
  const { db, ran, old, today } = await bothReleases();
  const read = gate();
  const handler = (release: string) => async (job) => {
    await job.step("first", () => void ran.push(release));
    await Promise.all([job.sleep("nap", "1h"), read.opened.then(() => job.step("late", () => {}))]);
  };
  const { id } = await old.flow.enqueue(db);
  const worker = old.worker(handler("old"));
  await worker.drain();
  expect(await createAdmin(today.queue, db).wake({ ids: [id] })).toBe(1);

  // The parked handler now has its worker write to the row, unless that is no longer its own.
  const stirred = gate();
  db.$client.on("release", () => stirred.open());
  read.open();
  await stirred.opened;
  await today.worker(handler("today")).drain();
  expect(await statuses(db)).toEqual(["completed"]);
  expect(ran).toEqual(["old"]);
});

postgresTest("an old app's cancel and retry reach the children of a caller in rows", async () => {
  const { db, old, today } = await bothReleases();
  const child = today.queue.define("child");
  const worker = today.worker((job) => job.callMany("all", child, [1, 2]));
  const { id } = await old.flow.enqueue(db);
  await worker.drain();
  expect(await old.queue.cancel(db, id)).toBe(1);
  expect(await statuses(db)).toEqual(Array(3).fill("cancelled"));
  expect(await old.queue.retry(db, id)).toBe(1);
  await worker.handle(child, () => {}).drain();
  expect(await statuses(db)).toEqual(Array(3).fill("completed"));
});

postgresTest("a job goes on with its first value after 0.1.0 has run a step again", async () => {
  const { db, today } = await bothReleases();
  const oldest = await queueOf("0.1.0");
  const values = [];
  const handler = (release: string) => async (job) => {
    if (values.push(await job.step("first", () => release)) < 3) return job.snooze("1h");
  };
  await today.flow.enqueue(db);
  for (const worker of [
    today.worker(handler("today")),
    oldest.worker(db).handle(oldest.define("flow"), handler("0.1.0")),
    today.worker(handler("again")),
  ]) {
    await db.update(jobs).set({ runAt: sql`now()` });
    await worker.drain();
  }
  expect(values).toEqual(["today", "0.1.0", "today"]);
});
