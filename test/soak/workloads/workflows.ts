// A job starts only after those it depends on, and a transactional step commits exactly once.
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { notOnce, recordEffect } from "../records.js";
import { queue, type Workload } from "../workload.js";

const stage = queue.define<{ fails: boolean }>("stage", { backoff: "20ms" });

export const workload: Workload = {
  weight: 1,
  setup: "create index on jobs (id) where name = 'stage'",

  // Some flows hang on the newest job of another, which may finish before this commit.
  async produce(tx, { size }, random) {
    const newest = sql`select id::int from jobs where name = 'stage' order by jobs.id desc limit 1`;
    const { rows } = await tx.execute<{ id: number }>(newest);
    const ids = random.oneIn(2) ? rows.map(({ id }) => id) : [];
    for (let added = 0; added < size; added++) {
      const dependsOn = random.shuffled(ids).slice(0, random.between(1, 2));
      ids.push((await stage.enqueue(tx, { fails: random.oneIn(10) }, { dependsOn })).id);
    }
    return size;
  },

  handle(worker) {
    worker.handle(stage, async (job) => {
      await job.step("reserve", (tx) => recordEffect(tx, job.id, "step"), { transaction: true });
      await sleep(2);
      if (job.payload.fails && job.attempt === 1) throw new Error("A passing failure");
      return job.complete((tx) => recordEffect(tx, job.id));
    });
  },

  breaches: () => ({
    "steps not committed exactly once": notOnce("stage", "step"),
    "workflow jobs not done exactly once": notOnce("stage"),
    "jobs claimed before a parent had completed": sql`
      select from jobs
      cross join unnest(depends_on) as parent(id)
      join changes as claim on claim.job_id = jobs.id and claim.became = 'processing'
      left join changes as done on done.job_id = parent.id and done.became = 'completed'
      where name = 'stage' and (done.n is null or done.n > claim.n)`,
  }),
};
