// A stream's value, its rows and what a watcher is left with are all the chunks of one execution.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { sql } from "drizzle-orm";
import { queue, type Tx, type Workload } from "../workload.js";

interface Following {
  story: number;
  chunks: unknown[];
  after?: string;
}

const narrate = queue.define<{ length: number; breaksAt: number }>("narrate");
const follow = queue.define<Following>("follow");

/** The milliseconds for which a watcher keeps its slot. Otherwise watchers could leave none for their streams. */
const TURN = 200;

export const workload: Workload = {
  weight: 1,
  setup: "create table stories (job_id bigint not null, side text not null, chunks jsonb not null)",

  // Half of the streams break off in their first attempt.
  async produce(tx, { size }, random) {
    const count = Math.floor(size / 5);
    for (let story = 0; story < count; story++) {
      const length = random.between(1, 8);
      const breaksAt = random.between(0, 2 * length - 1);
      const { id } = await narrate.enqueue(tx, { length, breaksAt });
      await follow.enqueue(tx, { story: id, chunks: [] });
    }
    return 2 * count;
  },

  handle(worker, db) {
    worker.handle(narrate, async (job) => {
      async function* tell({ attempt }: { attempt: number }) {
        const execution = randomUUID();
        for (let place = 0; place < job.payload.length; place++) {
          yield { execution, place };
          await sleep(10);
          if (attempt === 1 && place === job.payload.breaksAt) throw new Error("A passing failure");
        }
      }
      const chunks = await job.stream("story", tell, { maxAttempts: 2, backoff: 20 });
      return job.complete((tx) => record(tx, job.id, "told", chunks));
    });

    // It goes on from its cursor after each turn, as a browser does when it connects again.
    worker.handle(follow, async (job) => {
      let { story, chunks, after } = job.payload;
      const signal = AbortSignal.timeout(TURN);
      try {
        for await (const event of narrate.watch(db, story, { after, signal })) {
          if (event.type === "reset") chunks = [];
          if (event.type === "chunk") [chunks, after] = [[...chunks, event.value], event.cursor];
        }
      } catch (error) {
        if (error !== signal.reason) throw error;
        return job.restart({ story, chunks, after });
      }
      return job.complete((tx) => record(tx, story, "watched", chunks));
    });
  },

  breaches() {
    const side = (name: string) => sql`select job_id, chunks from stories where side = ${name}`;
    return {
      "streams whose value is not one whole execution": sql`
        select from jobs left join (${side("told")}) as told on job_id = jobs.id
        where name = 'narrate' and chunks is distinct from (
          select jsonb_agg(jsonb_build_object('execution', chunks -> 0 -> 'execution', 'place', place) order by place)
          from generate_series(0, (payload ->> 'length')::int - 1) as place
        )`,
      "streams whose rows are not their value": sql`
        ${side("told")} except all
        select job_id, jsonb_agg(value::jsonb order by position) from job_chunks where value is not null group by 1`,
      "watchers left with other chunks than the stream's": sql`${side("told")} except all ${side("watched")}`,
    };
  },
};

async function record(tx: Tx, story: number, side: string, chunks: unknown[]) {
  await tx.execute(
    sql`insert into stories values (${story}, ${side}, ${JSON.stringify(chunks)}::text::jsonb)`,
  );
}
