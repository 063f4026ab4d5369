// A job that fails for good has one failure job, whatever the cause, and an at-most-once job never
// starts twice.
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { notOnce, recordEffect, wronglyFollowed } from "../records.js";
import { queue, type Workload } from "../workload.js";

const undo = queue.define<{ fails: boolean }>("undo");
const charge = queue.define<{ fails: boolean }>("charge", {
  maxAttempts: 1,
  maxLostWorkers: 1,
  onFailed: undo,
});

export const workload: Workload = {
  weight: 1,
  mayEndUndone: ["charge"],

  async produce(tx, { size }, random) {
    const payloads = Array.from({ length: size }, () => ({ fails: random.oneIn(5) }));
    return (await charge.enqueueMany(tx, payloads)).length;
  },

  handle(worker) {
    worker.handle(charge, async (job) => {
      await sleep(5);
      if (job.payload.fails) throw new Error("Declined");
      return job.complete((tx) => recordEffect(tx, job.id));
    });
    worker.handle(undo, (job) => job.complete((tx) => recordEffect(tx, job.id)));
  },

  breaches: () => ({
    "failure jobs not done exactly once": notOnce("undo"),
    "failures without exactly one failure job": wronglyFollowed(["charge"], "failed", "undo"),
    "at-most-once jobs with a wrong write or a second attempt": sql`
      select from jobs left join effects on job_id = jobs.id
      where name = 'charge' group by jobs.id
      having count(n) <> (status = 'completed')::int or attempt > 1`,
  }),
};
