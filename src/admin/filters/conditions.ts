// Turns a checked filter into SQL conditions on a row named `job`.

import { and, or, type SQL, sql } from "drizzle-orm";
import { anyOf, jsonb, plus } from "../../db/sql/params.js";
import { exactly } from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";
import { isFinished, JOB_STATUSES, type JobStatus } from "../../schema/types.js";
import { HAS_FAILED_ATTEMPT, lastFailure } from "../failures/last-error.js";
import { namesOf } from "../figures/names.js";
import { filtersByError } from "./error-filter.js";
import type { Filter } from "./filter.js";
import { pendingStates } from "./states.js";

/**
 * A condition for each status. Each repeats the predicate of the partial indexes that hold such
 * jobs, so that Postgres can use them.
 */
export const IN_STATUS: Record<JobStatus, SQL> = {
  pending: sql`job.status = 'pending'`,
  processing: sql`job.status = 'processing'`,
  waiting: sql`((job.status = 'waiting' and job.fifo_key is not null) or (job.status = 'waiting' and job.blocked_by is not null))`,
  completed: sql`(job.status = 'completed' and job.finished_at is not null)`,
  failed: sql`(job.status = 'failed' and job.finished_at is not null)`,
  cancelled: sql`(job.status = 'cancelled' and job.finished_at is not null)`,
};

/** A test of the status that fits no index, for a query that has a better index to use. */
function hasStatus(statuses: readonly JobStatus[]): SQL {
  return sql`${jsonb(statuses)} ? status`;
}

/** True if the filter gives ids, a caller or a value of an app's column. Their indexes are the best to use. */
export function isNarrow({ ids, caller, columns }: Filter): boolean {
  return ids !== undefined || caller !== undefined || columns.some(([, value]) => value !== null);
}

/**
 * Splits a filter into parts that together match the same jobs. Pending jobs that are not due get
 * their own part, because combined with other statuses the planner would scan the table for them.
 */
export function partsOf(filter: Filter): Filter[] {
  const others = filter.statuses?.filter((status) => status !== "pending") ?? [];
  if (isNarrow(filter) || others.length === 0 || (filter.pending?.includes("due") ?? true))
    return [filter];
  return [
    { ...filter, statuses: others, pending: undefined },
    { ...filter, statuses: ["pending"] },
  ];
}

/** The condition for a whole filter, except for the parts that error-filter.ts tests. */
export function matches(tables: Tables, filter: Filter): SQL {
  const { name, statuses = JOB_STATUSES, olderThan, since } = filter;
  const ofName = name === undefined ? undefined : sql`job.name = ${name}::text`;
  const rest = matchesRest(tables, filter);
  if (isNarrow(filter)) return all(ofName, hasStatus(statuses), rest);
  if (!ofName && !filter.statuses && olderThan === undefined && !since) return rest;

  // One branch for each index, so that a rare name or status needs no walk through the table.
  const finishedName = ofName ?? sql`job.name = any(array${namesOf(tables, "finished")})`;
  const branches = statuses.map((status) => {
    if (isFinished(status))
      return all(IN_STATUS[status], finishedName, since && sql`job.finished_at >= ${since}`);
    return olderThan === undefined ? IN_STATUS[status] : undefined;
  });
  return all(ofName, or(sql`false`, ...branches), rest);
}

/** The parts of the filter other than name and status. */
export function matchesRest(tables: Tables, filter: Filter): SQL {
  const { jobs } = tables;
  const { ids, columns, caller, call, maxId } = filter;
  return all(
    ids && sql`job.id = ${anyOf(ids)}`,
    ...columns.map(([name, value]) => {
      const column = sql.identifier(name);
      if (value === null) return sql`job.${column} is null`;
      // `jsonb_populate_record` converts the value to the column's type, whatever that is.
      return sql`job.${column} = (select ${column} from jsonb_populate_record(null::${jobs}, ${jsonb({ [name]: value })}))`;
    }),
    filtersByError(filter) ? HAS_FAILED_ATTEMPT : undefined,
    fitsNow(tables, filter),
    isRecent(tables, filter),
    caller === undefined ? undefined : exactly(sql`job.dj_caller`, sql`(select ${caller}::bigint)`),
    call === undefined ? undefined : exactly(sql`job.dj_call`, sql`(select ${call}::text)`),
    maxId === undefined ? undefined : sql`job.id <= ${maxId}::bigint`,
  );
}

/** The parts of a filter that a job can stop matching after it was selected. */
export type Recheck = Pick<Filter, "statuses" | "pending" | "message" | "olderThan">;

/** Tests those parts again in the statement that makes a change. The SQL names no table. */
export function stillMatches(tables: Tables, meant: Recheck): SQL {
  return all(hasStatus(meant.statuses ?? JOB_STATUSES), fitsNow(tables, meant));
}

/**
 * True if a pending job is in the wanted state and awaits the wanted message, and a finished job is
 * old enough.
 */
function fitsNow(
  tables: Tables,
  { statuses, pending, message, olderThan }: Recheck,
): SQL | undefined {
  const inState = or(...(pending ?? []).map((state) => pendingStates(tables)[state]));
  return and(
    inState && (statuses?.length === 1 ? inState : sql`(status <> 'pending' or ${inState})`),
    message === undefined ? undefined : sql`dj_parked -> 'messages' ? ${message}::text`,
    olderThan === undefined ? undefined : sql`finished_at <= ${plus(tables.now, -olderThan)}`,
  );
}

function isRecent(tables: Tables, filter: Filter): SQL | undefined {
  const { since, statuses } = filter;
  if (!since) return undefined;
  const hasFinished = statuses?.every((status) => isFinished(status));
  const finished = hasFinished ? sql`job.finished_at >= ${since}` : undefined;
  if (!filtersByError(filter))
    return finished ?? sql`coalesce(job.finished_at, job.created_at) >= ${since}`;
  return all(finished, sql`${lastFailure(tables, sql`last.finished_at`)} >= ${since}`);
}

function all(...conditions: (SQL | undefined)[]): SQL {
  return and(...conditions) ?? sql`true`;
}
