import { type SQL, sql } from "drizzle-orm";
import { pendingPriorities } from "../../core/priorities.js";
import type { Handle } from "../../db/handle.js";
import { jsonb } from "../../db/params.js";
import { NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import { read, timeAt } from "./common.js";

/** Jobs that lie side by side in an index. `due` and `scheduled` are the two kinds of pending. */
export interface Group {
  name: string;
  state: "due" | "scheduled" | "completed" | "failed" | "cancelled";
}

/** Counts each group up to `cap`. Of finished jobs, it counts those from `since` on. */
export function countUpTo(
  db: Handle,
  { jobs, now }: Tables,
  groups: Group[],
  cap: number,
  since: number,
): Promise<number[]> {
  const ofName = sql`job.status = 'pending' and job.name = wanted.name`;
  const counted = (rows: SQL): SQL =>
    sql`(select count(*) from (${rows} limit ${cap}::int) as counted)`;
  const pending = (when: SQL): SQL => sql`
    select from (${pendingPriorities(jobs, ofName)}) as level,
    lateral (
      select from ${jobs} as job, ${NO_SORT}
      where ${ofName} and job.priority = level.priority and ${when}
      order by job.run_at
      limit ${cap}::int
    ) as job`;

  return read(
    db,
    sql`
      select coalesce(json_agg(
        case wanted.state
          when 'due' then ${counted(pending(sql`job.run_at <= ${now}`))}
          when 'scheduled' then ${counted(pending(sql`job.run_at > ${now}`))}
          else ${counted(sql`
            select from ${jobs} as job, ${NO_SORT}
            where job.name = wanted.name and job.status = wanted.state
              and job.finished_at >= ${timeAt(since)}
            order by job.finished_at desc`)}
        end order by wanted.n
      ), '[]')::text as json
      from rows from (jsonb_to_recordset(${jsonb(groups)}) as (name text, state text))
        with ordinality as wanted(name, state, n)`,
  );
}
