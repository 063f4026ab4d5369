// Jobs with one `fifoKey` take effect in order, and never run side by side.
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { notOnce, recordEffect, tooMany } from "../records.js";
import { queue, type Tx, type Workload } from "../workload.js";

const KEYS = 50;

const apply = queue.define<{ place: number; fails: boolean }>("apply", { backoff: "20ms" });

export const workload: Workload = {
  weight: 1,
  setup: `
    create table streams (key int primary key, length int not null);
    insert into streams select key, 0 from generate_series(1, ${KEYS}) as key`,

  // The stream's row lock lines up the producers, which gives each job a known place.
  async produce(tx, { size }, random) {
    const fifoKey = random.between(1, KEYS);
    const { rows } = await tx.execute<{ length: number }>(
      sql`update streams set length = length + ${size} where key = ${fifoKey} returning length`,
    );
    const payloads = Array.from({ length: size }, (_, index) => ({
      place: rows[0].length - size + index + 1,
      fails: random.oneIn(20),
    }));
    return (await apply.enqueueMany(tx, payloads, { fifoKey })).length;
  },

  handle(worker) {
    worker.handle(apply, async (job) => {
      await sleep(2);
      if (job.payload.fails && job.attempt === 1) throw new Error("A passing failure");
      // A job that simply returns is completed in a batch, which passes its key on another way.
      const effect = (tx: Tx) => recordEffect(tx, job.id);
      if (job.payload.place % 4 === 0) await job.complete(effect);
      else await job.step("apply", effect, { transaction: true });
    });
  },

  breaches: () => ({
    "FIFO jobs not applied exactly once": notOnce("apply"),
    "FIFO jobs that overlapped": tooMany("apply", sql`fifo_key`, 1),
    "FIFO jobs out of order": sql`
      select from (
        select payload, row_number() over (partition by fifo_key order by n) as place
        from effects join jobs on jobs.id = job_id where name = 'apply'
      ) as applied
      where (payload ->> 'place')::int <> place`,
    "FIFO keys with jobs missing": sql`
      select from streams where length <> (select count(*) from jobs where fifo_key = key::text)`,
  }),
};
