import { setFlagsFromString } from "node:v8";
import { runInNewContext } from "node:vm";
import { expect } from "vitest";
import { eventually, gate } from "../../support/events.js";
import { allFinished } from "../../support/jobs.js";
import { postgresTest } from "../../support/shop.js";
import { openFlow } from "./support.js";

setFlagsFromString("--expose-gc");
const collectGarbage = runInNewContext("gc");

postgresTest("a suspended handler is kept only while it can still resume", async () => {
  const { db, queue, flow, row, worker } = await openFlow();
  const [kept, cancelled] = (await flow.enqueueMany(db, [1, 2])).map(({ id }) => id);
  const states = new Map<number, WeakRef<object>>();
  const starts = [];
  const query = gate();
  await worker({ lease: 1_000, pollInterval: 50 })
    .handle(flow, async (job) => {
      const state = { steps: 0 };
      states.set(job.id, new WeakRef(state));
      starts.push(job.id);
      await Promise.race([job.sleep("nap", "1d"), query.opened]);
      await job.step("go on", () => state.steps++);
    })
    .start();
  const areParked = (parked: boolean) =>
    eventually(async () => {
      for (const id of [kept, cancelled]) expect((await row(id)).djParked !== null).toBe(parked);
    });

  // The pause keeps both jobs from being claimed once their handlers have gone on.
  await areParked(true);
  await flow.pause(db);
  query.open();
  await areParked(false);

  await queue.cancel(db, cancelled);
  await eventually(() => {
    collectGarbage();
    // A failed assertion on the object itself would keep it alive.
    expect(states.get(cancelled).deref() === undefined).toBe(true);
  }, 10_000);

  await flow.resume(db);
  await allFinished(db);
  expect(starts.toSorted()).toEqual([kept, cancelled]);
});
