// Implements `admin.list` and `admin.count`. A list's order depends on its status filter, so that
// each page can be read straight from the index that holds that status.

import { type SQL, sql } from "drizzle-orm";
import { columnName } from "../../db/columns/app-columns.js";
import { millis } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { STARTED_AT } from "../../features/workflows/storage/older-formats.js";
import { checkKeys } from "../../options.js";
import { isFinished, type JobStatus } from "../../schema/types.js";
import { sumBy } from "../arrays.js";
import type { Context } from "../context.js";
import { cancelledBy, scheduledBy } from "../diagnosis/wait-reasons.js";
import { type Chain, lastError, summaryOf } from "../failures/last-error.js";
import { namesOf } from "../figures/names.js";
import { IN_STATUS, isNarrow, matches, matchesRest, partsOf } from "../filters/conditions.js";
import { errorFilterOf } from "../filters/error-filter.js";
import { explainBadValue, type Filter, readFilter } from "../filters/filter.js";
import { pendingStates } from "../filters/states.js";
import { pendingPriorities } from "../priorities.js";
import { type Raw, readRows, withDates } from "../read.js";
import type { Count, JobFilter, JobPage, JobSummary, PageOptions } from "../types/index.js";
import { type PageRequest, readPage } from "./page.js";

/** A `JobSummary` as `summaryColumns` gives it. */
type SummaryRow = Omit<Raw<JobSummary>, "error"> & { error: Chain | null };

/** One page of jobs, in the order of the index that holds their status. */
export async function list(
  context: Context,
  given: JobFilter = {},
  options: PageOptions = {},
): Promise<JobPage> {
  checkKeys("list", options, ["limit", "after", "before"]);
  const filter = readFilter(context, "list", given);
  const { rows, ...page } = await readPage<SummaryRow>(
    context,
    "list",
    options,
    (request) => pageQuery(context, filter, request),
    errorFilterOf(context, filter),
  ).catch(explainBadValue("list", filter));
  const jobs = rows.map((row) => withDates<JobSummary>({ ...row, error: summaryOf(row.error) }));
  return { ...page, jobs };
}

export async function count(context: Context, given: JobFilter = {}): Promise<Count> {
  const { db, tables, budget, sampleSize } = context;
  const filter = readFilter(context, "count", given);
  const errorFilter = errorFilterOf(context, filter);
  const cap = errorFilter ? sampleSize : budget;
  const columns = errorFilter
    ? sql`job.name, ${lastError(tables)} as error`
    : sql`null as name, null as error`;
  const parts = partsOf(filter).map(
    (part) => sql`select ${columns} from ${tables.jobs} as job where ${matches(tables, part)}`,
  );
  const groups = await readRows<{ name: string; error: Chain | null; count: number }>(
    db,
    sql`
      select name, error, count(*) from (
        ${sql.join(parts, sql` union all `)} limit ${cap}::int
      ) as job
      group by name, error`,
  ).catch(explainBadValue("count", filter));
  const matching = errorFilter ? groups.filter(errorFilter) : groups;
  return {
    value: sumBy(matching, ({ count }) => count),
    precision: sumBy(groups, ({ count }) => count) < cap ? "exact" : "atLeast",
  };
}

/** The select list that gives a `JobSummary` for a row named `job`. */
export function summaryColumns({ db, tables }: Context): SQL {
  const link = [...tables.appColumns].map(
    ([key, column]) => sql`${key}::text, job.${sql.identifier(columnName(db, column))}::text`,
  );
  return sql`
    job.id, job.name, job.status, job.priority, job.attempt,
    ${millis(sql`job.created_at`)} as "createdAt", ${millis(sql`job.run_at`)} as "runAt",
    ${millis(sql`job.locked_at`)} as "lockedAt", ${STARTED_AT} as "startedAt",
    ${millis(sql`job.finished_at`)} as "finishedAt",
    json_build_object(${sql.join(link, sql`, `)}) as "linkText",
    ${scheduledBy(tables)} as "scheduledBy", ${cancelledBy(tables)} as "cancelledBy",
    ${lastError(tables)} as error,
    coalesce(case when ${IN_STATUS.pending} and ${pendingStates(tables).awaiting} then job.dj_parked -> 'messages' end, '[]')
      as "awaitedMessages"`;
}

function pageQuery(context: Context, filter: Filter, request: PageRequest): SQL {
  const { limit } = request;
  const { tables } = context;
  const { jobs } = tables;
  const status = filter.statuses?.length === 1 ? filter.statuses[0] : undefined;
  const { time, order, beyond } = orderFor(status, request);
  const first = (condition: SQL, hint?: SQL, by: SQL = order): SQL => sql`
    select job.id, job.run_at, job.finished_at from ${jobs} as job ${hint}
    where ${condition} and ${request.cursor ? beyond : sql`true`}
    order by ${by}
    limit ${limit}::int`;

  const candidatesOf = (part: Filter): SQL => {
    const [only, another] = part.statuses ?? [];
    const isOrdered = only === "pending" || (status !== undefined && isFinished(status));
    if (!only || another || !isOrdered || isNarrow(part)) return first(matches(tables, part));

    // The index is ordered only within one name, and for pending jobs within one priority. So a
    // page is read for each name and priority, and those pages are merged.
    const names =
      part.name === undefined
        ? namesOf(tables, only === "pending" ? "pending" : "finished")
        : sql`(select ${part.name}::text as name offset 0)`;
    const ofName = sql`${IN_STATUS[only]} and job.name = named.name`;
    // A list of several statuses goes by id, and `0 +` keeps the planner off the primary key.
    const by = status ? order : sql`0 + ${order}`;
    const walk = (condition: SQL): SQL => first(condition, sql`, ${NO_SORT}`, by);
    const wanted = sql`${ofName} and ${matchesRest(tables, part)}`;
    return only === "pending"
      ? sql`select job.* from ${names} as named, lateral (${pendingPriorities(jobs, ofName)}) as level,
          lateral (${walk(sql`${wanted} and job.priority = level.priority`)}) as job`
      : sql`select job.* from ${names} as named, lateral (${walk(wanted)}) as job`;
  };
  const candidates = sql.join(
    partsOf(filter).map((part) => sql`(${candidatesOf(part)})`),
    sql` union all `,
  );

  return sql`
    select ${summaryColumns(context)}, json_build_array(${time}, job.id) as cursor
    from ${jobs} as job
    where job.id = any(array(
      select job.id from (${candidates}) as job order by ${order} limit ${limit}::int
    ))
    order by ${order}`;
}

/**
 * The order of a list, and the condition for the rows beyond a cursor. A cursor is a time and an
 * id. The time stays text, since a double would lose the microseconds of a distant time.
 */
function orderFor(
  status: JobStatus | undefined,
  { cursor = ["", ""], backwards }: PageRequest,
): { time: SQL; order: SQL; beyond: SQL } {
  const ascending = (status === "pending") !== backwards;
  const [past, direction] = ascending ? [sql`>`, sql`asc`] : [sql`<`, sql`desc`];
  const idIsBeyond = sql`job.id ${past} ${cursor[1]}::text::bigint`;
  if (!status || status === "processing" || status === "waiting") {
    return { time: sql`0`, order: sql`job.id ${direction}`, beyond: idIsBeyond };
  }
  const at = sql`${cursor[0]}::text::timestamptz`;
  const time = status === "pending" ? sql`job.run_at` : sql`job.finished_at`;
  return {
    time,
    order: sql`${time} ${direction}, job.id ${direction}`,
    // Only the index of pending jobs has the id.
    beyond:
      status === "pending"
        ? sql`(${time}, job.id) ${past} (${at}, ${cursor[1]}::text::bigint)`
        : sql`${time} ${past}= ${at} and (${time} ${past} ${at} or ${idIsBeyond})`,
  };
}
