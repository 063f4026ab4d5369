import { type SQL, sql } from "drizzle-orm";
import { columnName } from "../db/app-columns.js";
import { millis } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import { checkKeys } from "../options.js";
import type { JobStatus } from "../schema/types.js";
import { FINISHED, IN_STATUS, isNarrow, matches, matchesRest } from "./conditions.js";
import type { Context } from "./context.js";
import { type Filter, readFilter } from "./filter.js";
import { ERROR_SUMMARY, lastFailure } from "./last-error.js";
import { namesOf } from "./names.js";
import { type Cursor, readPage } from "./page.js";
import { pendingPriorities } from "./priorities.js";
import type { JobFilter, JobPage, JobSummary, PageOptions } from "./types.js";

/** One page of jobs, in the order of the index that holds their status. */
export async function list(
  context: Context,
  given: JobFilter = {},
  options: PageOptions = {},
): Promise<JobPage> {
  checkKeys("list", options, ["limit", "after"]);
  const filter = readFilter(context, "list", given);
  const { now, rows, next } = await readPage<JobSummary>(context, "list", options, (limit, after) =>
    pageQuery(context, filter, limit, after),
  );
  return { now, jobs: rows, next };
}

/** The select list that gives a `JobSummary` for a row named `job`. */
export function summaryColumns({ db, tables }: Context): SQL {
  const link = [...tables.appColumns].map(
    ([key, column]) => sql`${key}::text, job.${sql.identifier(columnName(db, column))}::text`,
  );
  return sql`
    job.id, job.name, job.status, job.priority, job.attempt,
    ${millis(sql`job.created_at`)} as "createdAt", ${millis(sql`job.run_at`)} as "runAt",
    ${millis(sql`job.locked_at`)} as "lockedAt", ${millis(sql`job.finished_at`)} as "finishedAt",
    json_build_object(${sql.join(link, sql`, `)}) as "linkText",
    ${lastFailure(tables, ERROR_SUMMARY)} as error`;
}

function pageQuery(context: Context, filter: Filter, limit: number, after?: Cursor): SQL {
  const { tables } = context;
  const { jobs } = tables;
  const status = filter.statuses?.length === 1 ? filter.statuses[0] : undefined;
  const { time, order, beyond } = orderFor(status, after);
  const first = (condition: SQL, hint?: SQL): SQL => sql`
    select job.id, job.run_at, job.finished_at from ${jobs} as job ${hint}
    where ${condition} and ${after ? beyond : sql`true`}
    order by ${order}
    limit ${limit}::int`;

  let candidates = first(matches(tables, filter));
  if (status && status !== "processing" && status !== "waiting" && !isNarrow(filter)) {
    // The index has this order only within one name, and for pending jobs within one priority.
    // So a page is taken from each of those, and the first rows of them all make the answer.
    const names =
      filter.name === undefined
        ? namesOf(tables, status === "pending" ? "pending" : "finished")
        : sql`(select ${filter.name}::text as name offset 0)`;
    const ofName = sql`${IN_STATUS[status]} and job.name = named.name`;
    const walk = (condition: SQL): SQL => first(condition, sql`, ${NO_SORT}`);
    const wanted = sql`${ofName} and ${matchesRest(tables, filter)}`;
    candidates =
      status === "pending"
        ? sql`select job.* from ${names} as named, lateral (${pendingPriorities(jobs, ofName)}) as level,
            lateral (${walk(sql`${wanted} and job.priority = level.priority`)}) as job`
        : sql`select job.* from ${names} as named, lateral (${walk(wanted)}) as job`;
  }

  return sql`
    select ${summaryColumns(context)}, json_build_array(${time}, job.id) as cursor
    from ${jobs} as job
    where job.id = any(array(
      select job.id from (${candidates}) as job order by ${order} limit ${limit}::int
    ))
    order by ${order}`;
}

/** A cursor is a time and an id. The time is in seconds, which a double holds to the microsecond. */
function orderFor(
  status: JobStatus | undefined,
  [afterTime, afterId]: Cursor = ["0", "0"],
): { time: SQL; order: SQL; beyond: SQL } {
  const time = sql`to_timestamp(${afterTime}::text::float8)`;
  const id = sql`${afterId}::text::bigint`;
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
