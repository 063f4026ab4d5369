import { expect } from "vitest";
import { deadlockWithJob } from "../../support/deadlocks.js";
import { eventually, gate } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { range, statuses } from "../../support/queue-checks.js";
import {
  AT_FIRST_TRY,
  addOrders,
  credit,
  rows,
  states,
  totals,
  untilCount,
} from "../../support/rows.js";
import { postgresTest } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";
import { openBatches } from "./support.js";

const lock = (tx, where) => rows(tx, `select from jobs where ${where} for update`);
const KINDS = { plain: {}, limited: { limit: { concurrency: 100 } } };

for (const [kind, definition] of Object.entries(KINDS)) {
  postgresTest.for([1, 5, 12])(`a ${kind} name drains past %i locked rows`, async (locked) => {
    const { url, db, add, batcher, seen } = await openBatches(definition);
    await add(range(12));
    const app = await begin(url);
    await lock(app.tx, `id <= ${locked}`);
    const worker = batcher(undefined, { size: 5, concurrency: 1 });
    await worker.drain();
    expect(seen.flat()).toEqual(range(12).slice(locked));

    await app.commit();
    await worker.drain();
    expect(await states(db)).toEqual(Array(12).fill(AT_FIRST_TRY));
  });

  postgresTest(
    `a ${kind} job whose lock passes from one transaction to the next runs`,
    async () => {
      const { url, db, add, batcher, seen } = await openBatches(definition);
      await add([0]);
      const share = (app) => rows(app.tx, "select from jobs for share");
      const apps = [await begin(url), await begin(url)];
      await share(apps[0]);
      await batcher(undefined, {}, { pollInterval: 20 }).start();

      // Each takes its lock before the other lets go, so the row is free only once the worker waits.
      await eventually(async () => {
        await share(apps[1]);
        await rows(apps[0].tx, "commit; begin");
        apps.reverse();
        const waiting = "datname = current_database() and wait_event_type = 'Lock'";
        expect(await rows(db, `select from pg_stat_activity where ${waiting}`)).toHaveLength(1);
      });
      await apps[0].commit();
      await allFinished(db);
      expect(seen).toEqual([[0]]);
    },
  );
}

postgresTest.for([
  ["one row", (_, tx) => lock(tx, "id = 2"), "completed"],
  ["every row", (_, tx) => lock(tx, "true"), "completed"],
  ["a cancel", (queue, tx) => queue.cancel(tx, 2), "cancelled"],
])("batch.complete gives way to an app that holds %s", async ([, hold, second]) => {
  const { url, db, queue, add, batcher } = await openBatches({ maxAttempts: 1 });
  await addOrders(db, 3);
  await add(range(3));
  const [written, proceed] = [gate(), gate()];
  let calls = 0;
  await batcher(({ complete, jobs }) =>
    complete(async (tx) => {
      for (const job of jobs) await credit(tx, job.id);
      // What a callback that gave way has failed does not count.
      if (calls++ === 0) jobs[0].fail(new Error("Only the first time"));
      written.open();
      await proceed.opened;
    }),
  ).start();
  await written.opened;

  await deadlockWithJob({ url, db, credit, proceed, hold: (tx) => hold(queue, tx) });

  await allFinished(db);
  expect(await statuses(db)).toEqual(["completed", second, "completed"]);
  expect(await totals(db)).toEqual([2, +(second === "completed"), 1]);
});

postgresTest("a locked row holds up only its own job's outcome", async () => {
  const { url, db, add, batcher, sizes } = await openBatches();
  await add(range(3));
  const app = await begin(url);
  await batcher(() => lock(app.tx, "id = 2")).start();
  await untilCount(db, "status = 'completed'", 2);
  await app.commit();
  await allFinished(db);
  expect(sizes()).toEqual([3]);
});
