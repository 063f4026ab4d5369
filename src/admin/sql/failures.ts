import { sql } from "drizzle-orm";
import type { Handle } from "../../db/handle.js";
import { jsonb } from "../../db/params.js";
import { NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import { ms, read, rowsOf, timeAt } from "./common.js";
import { errorKey, lastFailure } from "./filter.js";

const MAX_GROUPS = 200;

export interface FailureRow {
  key: string;
  name: string;
  error: { name: string; message: string };
  failed: number;
  retrying: number;
  recovered: number;
  firstAt: number;
  lastAt: number;
  lastJobId: number;
}

/**
 * Groups jobs by their last error since `since`. It takes the latest `cap` attempts, and as many
 * failed jobs besides, so that a storm of retries cannot crowd those out.
 */
export function readFailures(
  db: Handle,
  tables: Tables,
  { names, only, since, cap }: { names: string[]; only?: string; since: number; cap: number },
): Promise<{ groups: FailureRow[]; complete: boolean }> {
  const { jobs, jobAttempts } = tables;
  const capOfName = Math.ceil(cap / Math.max(1, names.length));
  return read(
    db,
    sql`
      with recent as materialized (
        select job_id as id
        from (select job_id, finished_at from ${jobAttempts} order by id desc limit ${cap}::int) as attempt
        where finished_at >= ${timeAt(since)}
      ),
      failed as materialized (
        select named.name, job.id
        from jsonb_array_elements_text(${jsonb(names)}) as named(name),
        lateral (
          select job.id from ${jobs} as job, ${NO_SORT}
          where job.name = named.name and job.status = 'failed' and job.finished_at >= ${timeAt(since)}
          order by job.finished_at desc
          limit ${capOfName}::int
        ) as job
      ),
      grouped as (
        select ${errorKey(sql`last.error`)} as key, job.name,
          count(*) filter (where job.status = 'failed') as failed,
          count(*) filter (where job.status in ('pending', 'processing')) as retrying,
          count(*) filter (where job.status = 'completed') as recovered,
          ${ms(sql`min(last.finished_at)`)} as "firstAt", ${ms(sql`max(last.finished_at)`)} as "lastAt",
          max(last.id) as latest
        from ${jobs} as job, lateral ${lastFailure(tables, sql`id, error, finished_at`)} as last
        where job.id = any(array(select id from recent union select id from failed))
          and job.status || '' <> 'cancelled'
          ${only === undefined ? undefined : sql`and job.name || '' = ${only}::text`}
        group by 1, 2
      )
      select json_build_object(
        'groups', ${rowsOf(sql`
          select key, name, failed, retrying, recovered, "firstAt", "lastAt", example.*
          from grouped,
          lateral (
            select job_id as "lastJobId",
              json_build_object('name', error ->> 'name', 'message', error ->> 'message') as error
            from ${jobAttempts} where id = grouped.latest
            offset 0
          ) as example
          order by failed desc, retrying desc, "lastAt" desc
          limit ${MAX_GROUPS}::int`)},
        'complete', (select count(*) from recent) < ${cap}::int
          and (select count(*) from grouped) <= ${MAX_GROUPS}::int
          and not exists (select from failed group by name having count(*) = ${capOfName}::int)
      )::text as json`,
  );
}
