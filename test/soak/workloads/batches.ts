// A batch's writes commit once with its jobs' outcomes, and a bad job fails alone.
import { sql } from "drizzle-orm";
import { queue, type Workload } from "../workload.js";

type Kind = "good" | "refused" | "poison";

const track = queue.define<Kind>("track", { maxAttempts: 1 });

export const workload: Workload = {
  weight: 1,
  mayEndUndone: ["track"],

  async produce(tx, { size }, random) {
    const kinds = Array.from({ length: size }, (): Kind => {
      return random.oneIn(25) ? random.pick(["refused", "poison"]) : "good";
    });
    return (await track.enqueueMany(tx, kinds)).length;
  },

  handle(worker) {
    worker.handleBatch(
      track,
      (batch) =>
        batch.complete(async (tx) => {
          const ids = batch.jobs.flatMap((job) => (job.payload === "refused" ? [] : job.id));
          await tx.execute(sql`
            insert into effects (job_id, kind)
            select id::bigint, 'done' from json_array_elements_text(${JSON.stringify(ids)}::text::json) as id`);
          for (const job of batch.jobs) {
            if (job.payload === "refused") job.fail(new Error("Refused"));
            if (job.payload === "poison") throw new Error("Poison");
          }
        }),
      { size: 25, wait: "20ms" },
    );
  },

  breaches: () => ({
    "batched jobs with the wrong outcome or writes": sql`
      select from jobs left join effects on job_id = jobs.id
      where name = 'track' group by jobs.id
      having (status, count(n)) <> (
        case when payload = '"good"' then 'completed' else 'failed' end, (payload = '"good"')::int
      )`,
  }),
};
