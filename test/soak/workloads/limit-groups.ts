// A limit that two names share holds across all workers.
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { notOnce, recordEffect, tooMany } from "../records.js";
import { queue, type Workload } from "../workload.js";

const limit = { group: "crm", concurrency: 4 };
const names = ["crm-pull", "crm-push"];
const definitions = names.map((name) => queue.define(name, { limit }));

export const workload: Workload = {
  weight: 1,

  async produce(tx, { size }, random) {
    const payloads = Array(Math.ceil(size / 2)).fill(null);
    return (await random.pick(definitions).enqueueMany(tx, payloads)).length;
  },

  handle(worker) {
    for (const definition of definitions) {
      worker.handle(definition, async (job) => {
        await sleep(5);
        return job.complete((tx) => recordEffect(tx, job.id));
      });
    }
  },

  breaches: () => ({
    "jobs of a group not done exactly once": sql.join(
      names.map((name) => notOnce(name)),
      sql` union all `,
    ),
    "claims over a group's concurrency": tooMany(names, sql`1`, limit.concurrency),
  }),
};
