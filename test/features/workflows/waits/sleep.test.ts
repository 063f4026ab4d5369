import { createQueue } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { expect, test } from "vitest";
import * as schema from "../../../../examples/shop/schema.js";
import { gate, nextEvents } from "../../../support/events.js";
import { jobRow } from "../../../support/jobs.js";
import { allAttempts, statuses } from "../../../support/queue-checks.js";
import { pgliteShop } from "../../../support/shop.js";
import { openFlow } from "../support.js";

const HOUR = 3_600_000;

test("a sleeping job holds no slot, spends no attempt, and outlasts its timeout", async () => {
  const { db, t, flow, worker } = await openFlow();
  const one = worker({ concurrency: 1 }).handle(flow, async (job) => {
    for (const round of [1, 2, 3]) await job.sleep(round, "1h");
    return job.attempt;
  });
  const added = await flow.enqueueMany(db, [null, null], { maxAttempts: 1, timeout: "1m" });
  await one.drain();
  expect(await statuses(db)).toEqual(["pending", "pending"]);

  await t.advance("4h", one);
  for (const { id } of added) expect(await jobRow(db, id)).toMatchObject({ result: 1 });
  expect(await allAttempts(db)).toEqual([]);
});

test("its end is fixed when it is first reached, whatever a later run asks for", async () => {
  const { t, flow } = await openFlow();
  let length = HOUR;
  const first = await t.run(flow, (job) => job.sleep("nap", length));
  length = 0;
  await t.advance("50m");
  expect((await first.again()).status).toBe("parked");
  length = 24 * HOUR;
  await t.advance("10m");
  expect(await first.again()).toMatchObject({ status: "completed", steps: { nap: undefined } });
});

test("it takes a date or ISO text, and one that has passed does not park", async () => {
  const { t, flow, row } = await openFlow();
  const at = new Date((await t.now()).getTime() + HOUR);
  for (const moment of [at, at.toISOString()]) {
    const { id } = await t.run(flow, (job) => job.sleep("nap", moment));
    expect((await row(id)).runAt).toEqual(at);
  }
  for (const moment of [0, new Date(0)])
    expect((await t.run(flow, (job) => job.sleep("nap", moment))).status).toBe("completed");
});

test("no catch swallows it, and finally runs only when the handler really ends", async () => {
  const { t, begin } = await openFlow();
  const seen: string[] = [];
  const { worker } = await begin(async (job) => {
    try {
      await job.sleep("nap", "1h");
      seen.push("woke");
    } catch {
      seen.push("catch");
    } finally {
      seen.push("finally");
    }
  });
  expect(seen).toEqual([]);
  await t.advance("1h", worker);
  expect(seen).toEqual(["woke", "finally"]);
});

test("a parked job keeps its fifoKey and uniqueKey", async () => {
  const { db, t, flow, begin } = await openFlow();
  const keys = { fifoKey: "line", uniqueKey: "once" };
  const { id, worker } = await begin((job) => job.sleep("nap", "1h"), keys);
  expect((await flow.enqueue(db, null, keys)).id).toBe(id);
  await flow.enqueue(db, null, { fifoKey: "line" });
  await worker.drain();
  expect(await statuses(db)).toEqual(["pending", "waiting"]);
  await t.advance("1h", worker);
  expect(await statuses(db)).toEqual(["completed", "pending"]);
});

test("a started worker wakes it without a poll", async () => {
  const { db, flow, worker } = await openFlow();
  const started = worker({ pollInterval: "1h" }).handle(flow, (job) => job.sleep("nap", 300));
  const completed = nextEvents(started, "completed");
  const { id } = await flow.enqueue(db);
  await started.start();
  expect(await completed).toMatchObject([{ id, attempt: 1 }]);
});

test("a deploy may add, remove and reorder steps", async () => {
  const { t, flow } = await openFlow();
  let deployed = async (job): Promise<unknown> => {
    await job.step("a", () => "old a");
    await job.step("gone", () => 0);
    await job.step("b", () => "old b");
    await job.sleep("nap", "1h");
    return null;
  };
  const first = await t.run(flow, (job) => deployed(job));
  deployed = async (job) => {
    await job.sleep("nap", "9h");
    const values: unknown[] = [];
    for (const name of ["b", "added", "a"]) values.push(await job.step(name, () => "new"));
    return values;
  };
  await t.advance("1h");
  expect((await first.again()).result).toEqual(["old b", "new", "old a"]);
});

test("on PGlite, a wait beside a step's transaction outlives its rollback", async () => {
  const db = await pgliteShop();
  const queue = createQueue(schema);
  const t = testQueue(queue, db);
  const note = queue.message<string>("note");
  const got: unknown[] = [];
  // A replay gets the step's error and skips its callback, so the gates have to outlast the first run.
  const [inside, asked] = [gate(), gate()];
  const first = await t.run(queue.define("flow"), async (job) => {
    const undone = async (tx) => {
      inside.open();
      await asked.opened;
      await tx.execute("select 1");
      throw new Error("Rolled back");
    };
    const step = job.step("undone", undone, { transaction: true }).catch(() => {});
    await inside.opened;
    const nap = job.sleep("nap", "1h");
    setImmediate(asked.open);
    await step;
    await nap;
    got.push((await job.receive("answer", note)).data);
  });
  expect(first.status).toBe("parked");
  await note.send(db, first.id, "yes");
  await t.advance("1h");
  expect((await first.again()).status).toBe("completed");
  expect(got).toEqual(["yes"]);
});
