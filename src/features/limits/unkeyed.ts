// A job that came from SQL or a query, or from before its name had a `keyLimit`, has no key yet.
import { sql } from "drizzle-orm";
import { pendingPriorities } from "../../core/priorities.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb } from "../../db/params.js";
import { NO_SORT } from "../../db/planner.js";
import { LIMITED_PENDING } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";

const UNKEYED_BATCH = 200;
const FIRST_JOBS = 1_000;

/**
 * Where to look. `enqueueFrom` leaves the `empty` key, which one probe finds. A null key is in no
 * index, so it takes a walk: along the `first` jobs of the name, or along `all` of them.
 */
export type Unkeyed = "empty" | "first" | "all";

export function findUnkeyed(
  db: Handle,
  { jobs }: Tables,
  name: string,
  among: Unkeyed,
): Promise<{ id: number; payload: string }[]> {
  const pending =
    among === "empty"
      ? sql`${LIMITED_PENDING} and job.name = ${name}::text and job.limit_key = ''`
      : sql`job.status = 'pending' and job.name = ${name}::text`;
  const unkeyed = sql`coalesce(job.limit_key, '') = ''`;
  // In the order of claims, since each batch can be claimed before the next has its keys.
  return execute(
    db,
    sql`
      select job.id::float8 as id, job.payload::text as payload
      from (${pendingPriorities(jobs, pending)}) as level,
      lateral (
        select job.id, job.payload, job.limit_key
        from ${jobs} as job, ${NO_SORT}
        where ${pending} and job.priority = level.priority
          ${among === "all" ? sql`and ${unkeyed}` : undefined}
        order by job.run_at, job.id
        limit ${among === "first" ? FIRST_JOBS : UNKEYED_BATCH}::int
      ) as job
      where ${unkeyed}
      limit ${UNKEYED_BATCH}::int`,
  );
}

/** Gives the number of jobs that got their key. */
export function setLimitKeys(
  db: Handle,
  { jobs }: Tables,
  keyById: Record<number, string>,
): Promise<number> {
  return executeJson(
    db,
    sql`
      with keys(by_id) as (select ${jsonb(keyById)}),
      keyed as (
        update ${jobs} as job
        set limit_key = (select by_id from keys) ->> job.id::text
        where job.id = any(array(
          select id from ${jobs}
          where id = any(array(select jsonb_object_keys(by_id)::bigint from keys))
            and coalesce(limit_key, '') = ''
          for no key update skip locked
        ))
        returning 1
      )
      select count(*)::text as json from keyed`,
  );
}

/** Deletes the rate windows of keys that have had no job for a whole period. */
export async function forgetIdleKeys(
  db: Handle,
  { jobLimits, now }: Tables,
  name: string,
): Promise<void> {
  await execute(
    db,
    sql`
      delete from ${jobLimits}
      where name = ${name}::text and key = any(array(
        select key from ${jobLimits}
        where name = ${name}::text and key <> '' and expires_at < ${now}
        for update skip locked
      ))`,
  );
}
