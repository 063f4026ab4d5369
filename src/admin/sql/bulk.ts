import { type SQL, sql } from "drizzle-orm";
import { CANCELLABLE } from "../../core/cancel.js";
import { RETRYABLE } from "../../core/retry.js";
import type { Handle } from "../../db/handle.js";
import { notNeeded } from "../../features/retention/prune.js";
import { HOLDS_UNIQUE_KEY } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import { read } from "./common.js";
import { type Filter, matches } from "./filter.js";

export type Action = "retry" | "cancel" | "runNow" | "delete";

/** Whether each action applies to a row named `job`. */
export const ELIGIBLE: Record<Action, (tables: Tables) => SQL> = {
  retry: ({ jobs }) => sql`(${RETRYABLE} and (
    job.unique_key is null or job.throttled_until is not null or (
      select true from ${jobs}
      where ${HOLDS_UNIQUE_KEY} and name = job.name and unique_key = job.unique_key
    ) is null
  ))`,
  cancel: () => CANCELLABLE,
  runNow: ({ now }) => sql`(job.status in ('pending', 'waiting') and job.run_at > ${now})`,
  // The jobs behind an unfinished one with a `fifoKey` need it to pass the key on.
  delete: (tables) => sql`(
    job.status <> 'processing' and (job.finished_at is not null or job.fifo_key is null)
    and ${notNeeded(tables, sql`job`)}
  )`,
};

/** How many jobs the action would touch, and the highest id among them. */
export function countEligible(
  db: Handle,
  tables: Tables,
  action: Action,
  filter: Filter,
): Promise<{ count: number; maxId: number }> {
  return read(
    db,
    sql`
      select json_build_object('count', count(*), 'maxId', coalesce(max(job.id), 0))::text as json
      from ${tables.jobs} as job
      where ${matches(tables, filter)} and ${ELIGIBLE[action](tables)}`,
  );
}

export function newestId(db: Handle, { jobs }: Tables): Promise<number> {
  return read(db, sql`select coalesce(max(id), 0)::text as json from ${jobs}`);
}

/** The ids of the next jobs that the action would touch, beyond `last`. */
export function nextBatch(
  db: Handle,
  tables: Tables,
  { action, filter, last, size }: { action: Action; filter: Filter; last?: number; size: number },
): Promise<number[]> {
  // Cancelling the head of a `fifoKey` lets the next job run, so cancels start at the tail.
  const [beyond, direction] = action === "cancel" ? [sql`<`, sql`desc`] : [sql`>`, sql`asc`];
  return read(
    db,
    sql`
      select to_json(array(
        select job.id from ${tables.jobs} as job
        where ${matches(tables, filter)} and ${ELIGIBLE[action](tables)}
          ${last === undefined ? undefined : sql`and job.id ${beyond} ${last}::bigint`}
        order by job.id ${direction}
        limit ${size}::int
      ))::text as json`,
  );
}
