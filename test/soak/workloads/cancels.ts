// A cancelled job has one follow-up, whatever it was doing and however the cancel came to it. No other job has any.
import { setTimeout as sleep } from "node:timers/promises";
import { and, eq } from "drizzle-orm";
import { jobs } from "../../../examples/shop/schema.js";
import { notOnce, recordEffect, wronglyFollowed } from "../records.js";
import { queue, type Tx, type Workload } from "../workload.js";

/** The first three end by themselves, so their cancel may come too late. The others have to be cancelled. */
const PLANS = ["works", "races", "calls", "is delayed", "sleeps", "backs off", "waits"] as const;

class PlannedFailure extends Error {}

const unbook = queue.define<unknown>("unbook");
const trip = queue.define<(typeof PLANS)[number]>("trip", {
  // A cut connection is followed by the backoff too, and a trip that nobody cancels has to finish all the same.
  backoff: (_, error) => (error instanceof PlannedFailure ? "1d" : "1s"),
  onCancelled: unbook,
});
const leg = queue.define<number>("leg", { onCancelled: unbook });
const recall = queue.define<number>("recall");

const cancel = (tx: Tx, id: number) =>
  queue.cancel(tx, and(eq(jobs.id, id), eq(jobs.name, "trip")));

export const workload: Workload = {
  weight: 1,
  mayEndUndone: ["trip", "leg"],

  async produce(tx, { size }, random) {
    let added = 0;
    while (added + 4 <= size) {
      const plan = random.pick(PLANS);
      const { id } = await trip.enqueue(tx, plan, { delay: plan === "is delayed" ? "1d" : 0 });
      const options = { dependsOn: [id], onParentFailure: "cancel" } as const;
      const hasDependent = random.oneIn(3);
      if (hasDependent) await trip.enqueue(tx, "works", options);
      // Two recalls may overlap. With none, the cancel commits or rolls back with the job itself.
      const recalls = random.pick([0, 1, 1, 1, 2, 2]);
      if (recalls === 0) await cancel(tx, id);
      for (let count = 0; count < recalls; count++)
        await recall.enqueue(tx, id, { delay: random.between(0, 300) });
      added += 1 + Number(hasDependent) + recalls;
    }
    return added;
  },

  handle(worker) {
    worker.handle(trip, async (job) => {
      const plan = job.payload;
      if (plan === "backs off") throw new PlannedFailure("A failure with a long backoff");
      if (plan === "sleeps") await job.sleep("sleep", "1d");
      if (plan === "calls") await job.callMany("legs", leg, [0, 100]);
      if (plan === "waits") await job.callMany("legs", leg, [0, 0], { delay: "1d" });
      if (plan === "races") {
        await job.race("race", {
          loser: (job) => job.call("leg", leg, 0, { delay: "1d" }),
          winner: (job) => job.sleep("sleep", 30),
        });
      }
      await sleep(Math.random() * 100);
      // A cancel may meet either kind of completion.
      if (job.id % 2 === 0) return job.complete(() => {});
    });
    worker.handle(leg, (job) => sleep(job.payload));
    worker.handle(recall, (job) => job.complete((tx) => cancel(tx, job.payload)));
    worker.handle(unbook, (job) => job.complete((tx) => recordEffect(tx, job.id)));
  },

  breaches: () => ({
    "follow-ups of cancels not done exactly once": notOnce("unbook"),
    "jobs without one follow-up for each cancel": wronglyFollowed(
      ["trip", "leg"],
      "cancelled",
      "unbook",
    ),
  }),
};
