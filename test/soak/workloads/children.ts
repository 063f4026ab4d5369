// A call adds its children once, its caller goes on only after the last, and a cancel reaches them all.
import { and, eq, sql } from "drizzle-orm";
import { z } from "zod";
import { jobs } from "../../../examples/shop/schema.js";
import { recordEffect } from "../records.js";
import { queue, type Workload } from "../workload.js";

const report = queue.define<{ parts: number[]; stuck: boolean }>("report");
const section = queue.define("section", {
  payload: z.object({ parts: z.array(z.number()), stuck: z.boolean() }),
  result: z.number(),
});
const part = queue.define("part", { payload: z.number(), result: z.number(), maxAttempts: 1 });
const withdraw = queue.define<number>("withdraw");

export const workload: Workload = {
  weight: 1,
  mayEndUndone: ["report", "section", "part"],
  setup: "create table totals (job_id bigint not null, total int not null)",

  // A negative part fails. A stuck report never ends by itself, and is cancelled at some moment.
  async produce(tx, { size }, random) {
    if (size < 3) return 0;
    const parts = Array.from({ length: size - 2 }, () => random.between(-1, 9));
    const stuck = random.oneIn(8);
    const { id } = await report.enqueue(tx, { parts, stuck });
    if (stuck) await withdraw.enqueue(tx, id, { delay: random.between(0, 100) });
    // The children of a stuck one may never come to be.
    return stuck ? 2 : size;
  },

  handle(worker) {
    worker.handle(report, async (job) => {
      const total = await job.call("section", section, job.payload);
      return job.complete((tx) => tx.execute(sql`insert into totals values (${job.id}, ${total})`));
    });
    worker.handle(section, async ({ payload: { parts, stuck }, callMany }) => {
      const children = await callMany("parts", part, parts, { delay: stuck ? "1d" : 0 });
      // Each result counts by its place, so that one out of order shows.
      return children.reduce((sum, { result = 0 }, place) => sum + (place + 1) * result, 0);
    });
    worker.handle(part, (job) => {
      if (job.payload < 0) throw new Error("A part that fails");
      return job.complete((tx) => recordEffect(tx, job.id).then(() => job.payload));
    });
    worker.handle(withdraw, (job) =>
      job.complete((tx) =>
        queue.cancel(tx, and(eq(jobs.id, job.payload), eq(jobs.name, "report"))),
      ),
    );
  },

  breaches: () => ({
    "reports without exactly one right total": sql`
      select from jobs left join totals on job_id = jobs.id
      where name = 'report' and payload -> 'stuck' = 'false'
      group by jobs.id
      having count(total) <> 1 or min(total) <> (
        select sum(place * greatest(value::int, 0))
        from jsonb_array_elements(payload -> 'parts') with ordinality as it(value, place)
      )`,
    "callers with the wrong number of children": sql`
      select from jobs as caller
      cross join lateral (select count(*) from jobs where dj_caller = caller.id) as children
      where name in ('report', 'section') and count <> case
        when not exists (select from job_steps where job_id = caller.id and details -> 'ids' is not null) then 0
        when name = 'report' then 1 else jsonb_array_length(payload -> 'parts') end`,
    "parts not done as they should be": sql`
      select from jobs left join effects on job_id = jobs.id
      where name = 'part' group by jobs.id
      having count(n) <> (status = 'completed')::int or status = 'failed' and payload::int >= 0`,
    "children that a cancel missed, or hit by mistake": sql`
      select from jobs as child join jobs as caller on caller.id = child.dj_caller
      where caller.name in ('report', 'section') and (child.status = 'cancelled') <> (caller.status = 'cancelled')`,
  }),
};
