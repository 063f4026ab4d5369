// How often a wait crosses the network. Each trip costs a millisecond or more on a hosted database.
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect } from "vitest";
import { z } from "zod";
import { eventually, gate } from "../../support/events.js";
import { jobRow } from "../../support/jobs.js";
import { openShop, postgresTest } from "../../support/shop.js";

const KINDS = {
  begin: /^begin/,
  send: /insert into "job_messages"/,
  "write steps": /insert into "job_steps"/,
  "insert children": /insert into "jobs"/,
  park: /run_at, dj_parked, dj_options/,
  complete: /set status = 'completed'/,
};

/** A worker that lists its claims and the statements about its jobs. Polls and other background work name no job. */
async function recordingWorker() {
  const shop = await openShop();
  await shop.db.execute(sql`select setval('jobs_id_seq', 7654320)`);
  const trips: string[] = [];
  const logQuery = (text: string, params: unknown[]) => {
    // A claim counts when its job starts. A poll that overlaps it can cause a second one, by id, which finds nothing.
    if (/^\s*with claimed as/.test(text)) return;
    const kind = Object.entries(KINDS).find(([, pattern]) => pattern.test(text))?.[0];
    if (kind === "begin" || /765432\d/.test(params.join())) trips.push(kind ?? text);
  };
  const recorded = drizzle(shop.db.$client, { logger: { logQuery } });
  const worker = shop.worker({}, recorded);
  worker.on("started", ({ name }) => void trips.push(`claim ${name}`));
  const isParked = (id: number) =>
    eventually(async () => expect((await jobRow(shop.db, id)).djParked).not.toBeNull());
  return { ...shop, worker, recorded, trips, isParked };
}

postgresTest("a message takes three round trips to the line after receive", async () => {
  const { db, queue, worker, recorded, trips, isParked } = await recordingWorker();
  const [flow, note] = [queue.define("flow"), queue.message("note", z.string())];
  const received = gate<unknown>();
  worker.handle(flow, async (job) => {
    await job.step("first", () => 1);
    const { data } = await job.receive("wait", note);
    received.open([data, ...trips]);
  });
  const { id } = await flow.enqueue(db);
  await worker.start();
  await isParked(id);
  expect(trips.filter((trip) => trip === "park" || /set dj_parked/.test(trip))).toEqual(["park"]);

  trips.length = 0;
  await note.send(recorded, id, "hello");
  expect(await received.opened).toEqual(["hello", "send", "claim flow", "write steps"]);
});

postgresTest("a call takes seven round trips, and its park goes beside them", async () => {
  const { db, queue, worker, trips, isParked } = await recordingWorker();
  const [flow, child] = [queue.define("flow"), queue.define("child", { result: z.number() })];
  const { id } = await flow.enqueue(db);
  const returned = gate<unknown[]>();
  worker
    .handle(flow, async (job) => returned.open([await job.call("call", child), ...trips.slice(1)]))
    .handle(child, () => isParked(id).then(() => 5));
  await worker.start();

  const [result, ...all] = await returned.opened;
  expect(result).toBe(5);
  expect(all.toSpliced(all.indexOf("park"), 1)).toEqual([
    "begin",
    "insert children",
    // The COMMIT travels with this write.
    "write steps",
    "claim child",
    "complete",
    "claim flow",
    "write steps",
  ]);
});
