import { describe, expect, test } from "vitest";
import { eventually, nextEvents } from "../../support/events.js";
import { rows } from "../../support/rows.js";
import { openShop } from "../../support/shop.js";

/** Ends the wait for something that takes milliseconds, or else never comes. */
const SOON = 5_000;

describe("an async listener", () => {
  async function failingJob() {
    const { db, queue, worker } = await openShop();
    const job = queue.define("job", { maxAttempts: 1 });
    await job.enqueue(db);
    return { db, running: worker().handle(job, () => Promise.reject(new Error("no"))) };
  }

  test.for([
    ["drain", (worker) => worker.drain()],
    ["drain on a started worker", (worker) => worker.start().then(() => worker.drain())],
    [
      "stop",
      (worker) =>
        Promise.all([nextEvents(worker, "failed"), worker.start()]).then(() => worker.stop()),
    ],
  ])("has done its work when %s resolves", async ([, end]) => {
    const { db, running } = await failingJob();
    let done = false;
    running.on("failed", async () => {
      await rows(db, "select pg_sleep(0.2)");
      done = true;
    });
    await end(running);
    expect(done).toBe(true);
  });

  test("that never ends holds up stop for the grace only", async () => {
    const { running } = await failingJob();
    running.on("failed", () => new Promise(() => {}));
    await Promise.all([nextEvents(running, "failed"), running.start()]);
    await running.stop({ grace: 50 });
    expect(running.health().alive).toBe(false);
  });

  // With this grace, a stop that waited for its own caller would never be in time.
  test.for([
    ["at once", (_, stop) => stop()],
    ["after some work", (db, stop) => rows(db, "select").then(stop)],
  ])("can await stop %s", async ([, listener]) => {
    const { db, running } = await failingJob();
    let stopped = false;
    running.on("failed", async () => {
      await listener(db, () => running.stop({ grace: "1h" }));
      stopped = true;
    });
    await running.start();
    await eventually(() => expect(stopped).toBe(true), SOON);
    expect(running.health().alive).toBe(false);
  });
});
