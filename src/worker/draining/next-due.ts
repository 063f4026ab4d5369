import { sql } from "drizzle-orm";
import { notReady, readyPriorities } from "../../core/claim/ready.js";
import { notPaused, pausedUntil } from "../../core/manage/pause.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { millis, textArray } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { NEVER } from "../../schema/types.js";
import type { Host } from "../hooks.js";

/** Times are milliseconds since 1970, by the database's clock. */
export interface NextDue {
  now: number;
  /** For each name that has one, the first time at which a job or a tick is due, or its pause ends. */
  names: { name: string; at: number }[];
  /** When the first of their running jobs would be recovered, if its worker has died. */
  leaseEnd: number | null;
}

export function readNextDue(db: Handle, { tables, specs }: Host): Promise<NextDue> {
  const { jobs, jobLimits, now } = tables;
  const names = textArray(specs.map(({ name }) => name));
  const name = sql`wanted.name`;
  const times = [
    sql`select (
      select job.run_at from ${jobs} as job, ${NO_SORT}
      where job.status = 'pending' and job.name = ${name} and job.priority = level.value
      order by job.run_at
      limit 1
    ) from (${readyPriorities(jobs, name)}) as level`,
    sql`(select job.run_at ${notReady(jobs, name)} limit 1)`,
    ...tables.features.flatMap((feature) => feature.dueTimes?.(tables, name) ?? []),
  ];
  const pauseEnd = sql`(
    select ${pausedUntil(tables, sql`pauses`, sql`''`)} from ${jobLimits} where name = ${name} and key = '' and not paused
  )`;
  return executeJson(
    db,
    sql`
      select json_build_object(
        'now', ${millis(now)},
        'names', array(
          select json_build_object('name', name, 'at', at) from (
            select wanted.name, case when ${notPaused(tables, name)} then first.at
              else greatest(first.at, coalesce(${pauseEnd}, ${NEVER}::float8)) end as at
            from unnest(${names}) as wanted(name),
            lateral (select ${millis(sql`min(time)`)} as at from (${sql.join(times, sql` union all `)}) as due(time)) as first
            where first.at is not null
          ) as named
          where at < ${NEVER}::float8
        ),
        'leaseEnd', (
          select ${millis(sql`greatest(job.locked_until, ${now})`)} from ${jobs} as job, ${NO_SORT}
          where job.status = 'processing' and job.name = any(${names}::text[])
          order by coalesce(job.locked_until, '-infinity')
          limit 1
        )
      )::text as json`,
  );
}
