// Reads the tree of child jobs that a workflow has made with `job.call` and `job.callMany`, a level
// at a time. Children are counted in an index, and only a few of each call are fetched.
import { sql } from "drizzle-orm";
import { anyOf, jsonb } from "../../db/sql/params.js";
import { exactly } from "../../db/sql/planner.js";
import { childrenOf } from "../../features/workflows/children/conditions.js";
import { allSteps, MAY_HAVE_STEPS } from "../../features/workflows/storage/older-formats.js";
import type { JobStatus } from "../../schema/types.js";
import { sumBy } from "../arrays.js";
import type { Context } from "../context.js";
import { type Chain, lastError, summaryOf } from "../failures/last-error.js";
import { readRows, rowsOf } from "../read.js";
import type { Call, RelatedJob } from "../types/index.js";

/** For each level of the tree, how many of a job's latest calls are read. */
const CALLS = [100, 10, 10];
/**
 * JOBS is how many children of each call are shown. CALLERS is how many children in a whole level
 * have their own calls read.
 */
const JOBS = 10;
const CALLERS = 30;

/** Those that need someone's attention come first. */
const STATUSES: JobStatus[] = [
  "failed",
  "processing",
  "pending",
  "waiting",
  "cancelled",
  "completed",
];

export type CallRow = Pick<Call, "step" | "name" | "total"> & { caller: number };

interface Tally {
  status: JobStatus;
  count: number;
  jobs: (RelatedJob & { mayCall: boolean; error: Chain | null })[];
}

/** The calls of each of these jobs. */
export async function readCalls(
  context: Context,
  callers: number[],
  level = 0,
): Promise<Map<number, Call[]>> {
  const most = CALLS[level];
  if (most === undefined || callers.length === 0) return new Map();
  const rows = await findCalls(context, callers, most);
  const found = await withChildren(context, rows, level);
  return new Map(callers.map((id) => [id, found.filter((_, at) => rows[at]?.caller === id)]));
}

/** Counts and samples the children of each call. */
export async function withChildren(context: Context, rows: CallRow[], level = 0): Promise<Call[]> {
  const all = sumBy(rows, ({ total }) => total);
  const cap = 1 + (all <= context.budget ? all : Math.floor(context.budget / rows.length));
  const tallies = rows.length > 0 ? await tally(context, rows, cap) : [];

  const shown = tallies.map(({ byStatus }) => byStatus.flatMap(({ jobs }) => jobs).slice(0, JOBS));
  const next = shown.flat().filter(({ mayCall }) => mayCall);
  const below = await readCalls(
    context,
    next.slice(0, CALLERS).map(({ id }) => id),
    level + 1,
  );

  return rows.map(({ caller, ...call }, at) => {
    const counts = (tallies[at]?.byStatus ?? [])
      .filter(({ count }) => count > 0)
      .map(({ status, count }) => [
        status,
        { value: count, precision: count < cap ? "exact" : "atLeast" },
      ]);
    const jobs = (shown[at] ?? []).map(({ mayCall, ...job }) => ({
      ...job,
      error: summaryOf(job.error),
      calls: mayCall ? (below.get(job.id) ?? null) : [],
    }));
    const filter = { caller, call: call.step };
    return { ...call, counts: Object.fromEntries(counts), jobs, filter };
  });
}

function findCalls({ db, tables }: Context, callers: number[], most: number): Promise<CallRow[]> {
  return readRows(
    db,
    sql`
      select job.id as caller, call.step, call.name, call.total
      from ${tables.jobs} as job,
      lateral (
        select name as step, details ->> 'job' as name, started_at as since, (
          select coalesce(sum((run ->> 1)::bigint - (run ->> 0)::bigint + 1), 0)
          from json_array_elements(details -> 'ids') as run
        ) as total
        from (${allSteps(tables)}) as entry where kind in ('call', 'callMany') and error is null
        order by since desc, step desc
        limit ${most}::int
      ) as call
      where job.id = ${anyOf(callers)}
      order by call.since, call.step`,
  );
}

function tally(
  { db, tables }: Context,
  calls: CallRow[],
  cap: number,
): Promise<{ byStatus: Tally[] }[]> {
  const children = sql`${childrenOf(tables, sql`call.caller`, sql`call.step`)}
    and ${exactly(sql`child.status`, sql`wanted.status`)}`;
  return readRows(
    db,
    sql`
      select ${rowsOf(sql`
        select wanted.status,
          (select count(*) from (select ${children} limit ${cap}::int) as counted) as count,
          ${rowsOf(sql`
            select id, name, status, "mayCall", case when status = 'failed' then ${lastError(tables)} end as error
            from (
              select id, name, status, failures, lost_workers, ${MAY_HAVE_STEPS} as "mayCall" ${children}
              limit ${JOBS}::int
            ) as job
            order by id`)} as jobs
        from jsonb_array_elements_text(${jsonb(STATUSES)}) as wanted(status)`)} as "byStatus"
      from rows from (jsonb_to_recordset(${jsonb(calls)}) as (caller bigint, step text))
        with ordinality as call(caller, step, n)
      order by call.n`,
  );
}
