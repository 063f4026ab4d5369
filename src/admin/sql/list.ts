import { type SQL, sql } from "drizzle-orm";
import { pendingPriorities } from "../../core/priorities.js";
import { columnName } from "../../db/app-columns.js";
import type { Handle } from "../../db/handle.js";
import { NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import type { JobStatus } from "../../schema/types.js";
import {
  FINISHED,
  IN_STATUS,
  IS_FINISHED,
  ms,
  namesWhere,
  read,
  rowsOf,
  type Time,
} from "./common.js";
import { type Filter, isPinned, lastFailure, matches, rest } from "./filter.js";

export interface SummaryRow {
  id: number;
  name: string;
  status: JobStatus;
  priority: number;
  attempt: number;
  createdAt: Time;
  runAt: Time;
  lockedAt: Time | null;
  finishedAt: Time | null;
  linkText: Record<string, string | null>;
  error: { name: string; message: string } | null;
}

/** A job's place in a list. `time` is in seconds, which a double holds to the microsecond. */
export interface Place {
  time: number | string;
  id: number;
}

/** The select list that gives `SummaryRow` for a row named `job`. */
export function summary(db: Handle, tables: Tables): SQL {
  const link = [...tables.appColumns].map(
    ([key, column]) => sql`${key}::text, job.${sql.identifier(columnName(db, column))}::text`,
  );
  const error = sql`json_build_object('name', last.error ->> 'name', 'message', last.error ->> 'message')`;
  return sql`
    job.id, job.name, job.status, job.priority, job.attempt,
    ${ms(sql`job.created_at`)} as "createdAt", ${ms(sql`job.run_at`)} as "runAt",
    ${ms(sql`job.locked_at`)} as "lockedAt", ${ms(sql`job.finished_at`)} as "finishedAt",
    json_build_object(${sql.join(link, sql`, `)}) as "linkText",
    ${lastFailure(tables, error)} as error`;
}

/** One page of jobs, in the order of the index that holds their status. */
export function listJobs(
  db: Handle,
  tables: Tables,
  filter: Filter,
  after: Place | undefined,
  limit: number,
): Promise<{ now: number; rows: (SummaryRow & Place)[] }> {
  const { jobs, now } = tables;
  const status = filter.statuses?.length === 1 ? filter.statuses[0] : undefined;
  const { time, order, beyond } = orderFor(status, after ?? { time: 0, id: 0 });
  const first = (condition: SQL, beside?: SQL): SQL => sql`
    select job.id, job.run_at, job.finished_at from ${jobs} as job ${beside}
    where ${condition} and ${after ? beyond : sql`true`}
    order by ${order}
    limit ${limit}::int`;

  let candidates = first(matches(tables, filter));
  if (status && status !== "processing" && status !== "waiting" && !isPinned(filter)) {
    // The index is in this order only within a name, so each name gives a page, and they merge.
    const names =
      filter.name === undefined
        ? namesWhere(jobs, status === "pending" ? IN_STATUS.pending : IS_FINISHED)
        : sql`(select ${filter.name}::text as name offset 0)`;
    const ofName = sql`${IN_STATUS[status]} and job.name = named.name`;
    const walk = (condition: SQL): SQL => first(condition, sql`, ${NO_SORT}`);
    const wanted = sql`${ofName} and ${rest(tables, filter)}`;
    candidates =
      status === "pending"
        ? sql`select job.* from ${names} as named, lateral (${pendingPriorities(jobs, ofName)}) as level,
            lateral (${walk(sql`${wanted} and job.priority = level.priority`)}) as job`
        : sql`select job.* from ${names} as named, lateral (${walk(wanted)}) as job`;
  }

  return read(
    db,
    sql`
      select json_build_object('now', ${ms(now)}, 'rows', ${rowsOf(sql`
        select ${summary(db, tables)}, ${time} as time
        from ${jobs} as job
        where job.id = any(array(
          select job.id from (${candidates}) as job order by ${order} limit ${limit}::int
        ))
        order by ${order}`)})::text as json`,
  );
}

function orderFor(
  status: JobStatus | undefined,
  after: Place,
): { time: SQL; order: SQL; beyond: SQL } {
  const time = sql`to_timestamp(${String(after.time)}::text::float8)`;
  const id = sql`${after.id}::bigint`;
  if (status === "pending") {
    return {
      time: sql`date_part('epoch', job.run_at)`,
      order: sql`job.run_at, job.id`,
      beyond: sql`(job.run_at, job.id) > (${time}, ${id})`,
    };
  }
  if (status && FINISHED.includes(status)) {
    return {
      time: sql`date_part('epoch', job.finished_at)`,
      order: sql`job.finished_at desc, job.id desc`,
      beyond: sql`job.finished_at <= ${time} and (job.finished_at < ${time} or job.id < ${id})`,
    };
  }
  return { time: sql`0`, order: sql`job.id desc`, beyond: sql`job.id < ${id}` };
}
