// A committed message is received once and in order, whenever it comes, and a rolled-back one never.
import { eq, sql } from "drizzle-orm";
import { z } from "zod";
import { jobs } from "../../../examples/shop/schema.js";
import { notOnce, recordEffect } from "../records.js";
import { queue, type Workload } from "../workload.js";

const word = queue.message("word", z.number());
const listen = queue.define<{ pause: number; fails: boolean }>("listen", { backoff: "20ms" });
const speak = queue.define<{ to: number; word: number }>("speak");

const WORDS = 3;
/** The class of the advisory locks that this workload takes. */
const SPEAKERS = 1;

export const workload: Workload = {
  weight: 1,
  setup: `
    create table said (n bigserial, job_id bigint not null, word int not null);
    create table heard (job_id bigint not null, place int not null, word int not null)`,

  // One word is there before the job starts. The others come from jobs of their own, at any moment.
  async produce(tx, { size }, random) {
    const flows = Math.floor(size / WORDS);
    for (let flow = 0; flow < flows; flow++) {
      const { id } = await listen.enqueue(tx, {
        pause: random.between(0, 40),
        fails: random.oneIn(10),
      });
      await say(tx, id, 0);
      for (let next = 1; next < WORDS; next++)
        await speak.enqueue(tx, { to: id, word: next }, { delay: random.between(0, 150) });
    }
    return flows * WORDS;
  },

  handle(worker) {
    worker.handle(speak, (job) => job.complete((tx) => say(tx, job.payload.to, job.payload.word)));
    worker.handle(listen, async (job) => {
      await job.sleep("pause", job.payload.pause);
      const words: number[] = [];
      for (let place = 0; place < WORDS; place++)
        words.push((await job.receive(`word ${place}`, word)).data);
      if (job.payload.fails && job.attempt === 1) throw new Error("A passing failure");
      return job.complete(async (tx) => {
        await tx.execute(sql`
          insert into heard select ${job.id}, place, word::int
          from json_array_elements_text(${JSON.stringify(words)}::text::json) with ordinality as it(word, place)`);
        await recordEffect(tx, job.id);
      });
    });
  },

  breaches() {
    const said = sql`
      select job_id, row_number() over (partition by job_id order by n)::int, word from said`;
    return {
      "listeners not done exactly once": notOnce("listen"),
      "messages lost or out of order": sql`${said} except all table heard`,
      "messages doubled or never sent": sql`table heard except all ${said}`,
      "messages left in an inbox": sql`
        select from jobs join job_messages on job_id = jobs.id where jobs.name = 'listen'`,
      "sleeps that ended early": sql`
        select from jobs left join job_steps as step on job_id = jobs.id and step.name = 'pause'
        where jobs.name = 'listen' and (step.finished_at >= step.until) is not true`,
    };
  },
};

/** Sends that overlap have no order. The lock gives them one, which the record's numbers then follow. */
async function say(tx, to: number, what: number) {
  await tx.execute(sql`select pg_advisory_xact_lock(${SPEAKERS}::int, ${to}::int)`);
  await word.send(tx, eq(jobs.id, to), what);
  await tx.execute(sql`insert into said (job_id, word) values (${to}, ${what})`);
}
