// Moments that are too short for a random interruption to hit in every run.
import type { Job } from "drizzle-jobs";
import { and, eq } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { z } from "zod";
import { jobSteps, jobs } from "../../../examples/shop/schema.js";
import { appPool } from "../../support/app-pool.js";
import { eventually, gate, nextEvents } from "../../support/events.js";
import { FaultyProxy } from "../../support/proxy.js";
import { statuses } from "../../support/queue-checks.js";
import { openShop, postgresTest } from "../../support/shop.js";

test("a branch wins if its message was stored just before its worker died", async () => {
  const { db, queue, worker } = await openShop();
  const paid = queue.message("paid", z.number());
  const go = queue.message("go", z.number());
  const order = queue.define("order");
  const winners: string[] = [];
  const working = worker().handle(order, async (job) => {
    const { winner } = await job.race("payment", {
      read: () => (winners.length === 0 ? new Promise(() => {}) : "ends at once in the replay"),
      paid: (job) => job.receive("paid", paid),
    });
    winners.push(winner);
    await job.receive("go", go);
  });
  const { id } = await order.enqueue(db);
  await paid.send(db, eq(jobs.id, id), 1);
  await working.drain();

  // This is the log as it was between the write that took the message and the one that stored the winner.
  const stepNamed = (name: string) => and(eq(jobSteps.jobId, id), eq(jobSteps.name, name));
  await db.delete(jobSteps).where(stepNamed("go"));
  await db
    .update(jobSteps)
    .set({ status: "open", value: null, outcomeOrder: null, finishedAt: null, details: {} })
    .where(stepNamed("payment"));
  await go.send(db, eq(jobs.id, id), 1);
  await working.drain();

  expect(winners).toEqual(["paid", "paid"]);
});

test("a step that fails while its job is being handed back does not run again", async () => {
  const { db, queue, worker } = await openShop();
  const order = queue.define("order");
  const [running, stopping, yielded] = [gate(), gate(), gate()];
  let charges = 0;
  const handler = async (job: Job) => {
    const charge = async () => {
      charges++;
      running.open();
      await yielded.opened;
      throw new Error("Declined");
    };
    const pack = async () => {
      await job.step("pick", () => stopping.opened);
      const packed = job.step("pack", () => {});
      yielded.open();
      await packed;
    };
    await Promise.allSettled([job.step("charge", charge), pack()]);
  };
  const first = worker().handle(order, handler);
  const released = nextEvents(first, "released");
  await order.enqueue(db);
  await first.start();
  await running.opened;
  const stopped = first.stop();
  stopping.open();
  await Promise.all([stopped, released]);

  const second = worker().handle(order, handler);
  await Promise.all([nextEvents(second, "completed"), second.drain()]);
  expect(charges).toBe(1);
});

postgresTest("a parked job is taken back after an outage that outlasts its lease", async () => {
  const lease = 500;
  const { url, db, queue, worker } = await openShop();
  const proxy = await FaultyProxy.start(url);
  const pool = appPool("pg", proxy.url, 5);
  onTestFinished(() => pool.end().then(() => proxy.close()));
  const order = queue.define("order");
  const read = gate();
  const working = worker({ lease }, pool.db as typeof db).handle(order, async (job) => {
    await Promise.race([
      job.sleep("deadline", "1d"),
      read.opened.then(() => job.step("ship", () => {})),
    ]);
  });
  const parked = nextEvents(working, "parked");
  await order.enqueue(db);
  await working.start();
  await parked;

  proxy.newcomers = "cut";
  proxy.damageAll("cut");
  read.open();
  const cutAt = performance.now();
  while (performance.now() - cutAt < 2 * lease) await nextEvents(working, "error");
  proxy.newcomers = undefined;

  await eventually(async () => expect(await statuses(db)).toEqual(["completed"]), 20_000);
});
