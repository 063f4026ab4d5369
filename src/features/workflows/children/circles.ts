// Refuses a call that would deadlock over FIFO keys. A caller keeps its `fifoKey` while it waits. Suppose that its
// child needs a key which another job holds, and that job is waiting, through its own children, for the caller's
// key. Then none of them can ever run. Only a call can close such a circle, so each call with keys checks for one.
import { sql } from "drizzle-orm";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { jsonb } from "../../../db/sql/params.js";
import { exactly } from "../../../db/sql/planner.js";
import { HOLDS_FIFO_KEY } from "../../../schema/indexes.js";
import type { Tables } from "../../../schema/tables.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { invalidStep } from "../engine/refusals.js";
import { descendants } from "./family.js";

/**
 * The ids of the jobs that hold a `fifoKey` and would wait for this job's children: the job itself, and the callers
 * above it.
 */
export function holdersAbove(db: Handle, { host, job }: WorkflowRun): Promise<number[]> {
  return executeJson(
    db,
    sql`
      with recursive chain(next, id, key) as (
        select ${job.id}::bigint, null::bigint, null::text
        union
        select caller.* from chain,
        lateral (
          select dj_caller, id, fifo_key from ${host.tables.jobs} where id = chain.next and finished_at is null offset 0
        ) as caller
      )
      select to_json(array(select id from chain where key is not null))::text as json`,
  );
}

/** Throws if children with these keys could never run. It has to be called in the transaction that adds them. */
export async function refuseCircle(
  tx: Handle,
  tables: Tables,
  method: string,
  holders: number[],
  keys: string[],
): Promise<void> {
  // Such calls take turns, or two could each close half of a circle unseen.
  const lock = sql`hashtextextended(${`${tables.channel} calls`}::text, 0)`;
  await execute(tx, sql`select pg_advisory_xact_lock(${lock})::text`);

  /** For each key that the search has reached, the jobs through which it got there. */
  const paths = new Map<string, number[]>(keys.map((key) => [key, []]));
  for (let wanted = keys; wanted.length > 0; ) {
    const next: string[] = [];
    for (const { key, holder, needs } of await holdersOf(tx, tables, wanted)) {
      const path = [...(paths.get(key) as number[]), holder];
      if (holders.includes(holder)) throw invalidStep(`job.${method}: ${explain(path)}`);
      for (const need of needs.filter((need) => !paths.has(need))) {
        paths.set(need, path);
        next.push(need);
      }
    }
    wanted = next;
  }
}

function explain(path: number[]): string {
  const circle = path
    .slice(0, -1)
    .map((id) => `job ${id}, which waits for a child whose fifoKey is held by `);
  return `the child's fifoKey is held by ${circle.join("")}this job or one that called it (job ${path.at(-1)}), so the child could never run.`;
}

/** For each key, the unfinished job that holds it, and the keys that this job's descendants are waiting for. */
function holdersOf(
  db: Handle,
  tables: Tables,
  keys: string[],
): Promise<{ key: string; holder: number; needs: string[] }[]> {
  const { jobs } = tables;
  const below = descendants(tables, "cancel", sql`(select holder.id, true as calls) as one`);
  return executeJson(
    db,
    sql`
      select to_json(array(
        select json_build_object('key', key, 'holder', holder.id, 'needs', array(
          select distinct fifo_key from ${jobs}
          where id = any(array(${below})) and status || '' = 'waiting' and fifo_key is not null
        ))
        from unnest(array(select jsonb_array_elements_text(${jsonb(keys)}))) as key,
        lateral (
          select id from ${jobs}
          where ${HOLDS_FIFO_KEY} and ${exactly(sql`fifo_key`, sql`key`)} and status <> 'failed'
          limit 1
        ) as holder
      ))::text as json`,
  );
}
