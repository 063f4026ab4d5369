// Implements `admin.failures`: reads the last errors of recent jobs, within a budget, and groups
// them by cause with causes.ts.

import { type SQL, sql } from "drizzle-orm";
import { jsonb, millis } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { deal } from "../../features/limits/room.js";
import { checkKeys, duration } from "../../options.js";
import { groupBy, sumBy } from "../arrays.js";
import type { Context } from "../context.js";
import { countGroups, groupsOf } from "../figures/counts.js";
import { historyNames } from "../figures/names.js";
import { optionalText } from "../filters/filter.js";
import { readRow, rowsOf, timeAt, toDate, unindexed } from "../read.js";
import type { ErrorSummary, FailureGroup, Failures, WindowOptions } from "../types/index.js";
import { byCause, type Cause } from "./causes.js";
import { CHAIN, type Chain, lastFailure, summaryOf } from "./last-error.js";

const MAX_GROUPS = 200;
const MAIN_WORDINGS = 3;
/**
 * If the jobs are too many to read them all, the counts are inexact anyway. Only this fraction of
 * the sample size is then read.
 */
const WHEN_INEXACT = 0.25;
/**
 * Limits the text that is read: among errors of about the same length, at most this many characters
 * for each job of the sample size.
 */
const CHARACTERS = 500;
/** How many extra jobs to read, for those that fail between the count and the read. */
const MARGIN = 100;

/** The jobs of one name whose last errors are exactly the same. */
interface Row extends Pick<FailureGroup, "name" | "failed" | "retrying" | "recovered"> {
  chain: Chain;
  jobs: number;
  firstAt: number;
  /** The id of the latest attempt, its time and its job. */
  latest: [number, number, number];
}

/** Which of a name's failed jobs to read: of the latest `count`, one in every `stride`. */
interface Share {
  name: string;
  count: number;
  stride: number;
  /** True if there are more than were counted. The earliest `count` are then read too. */
  more: boolean;
}

/**
 * Groups jobs by the cause of their last error. It reads the jobs of the latest attempts, and also
 * the jobs that failed for good, so that a storm of retries cannot hide those. If the failed jobs
 * are too many, it samples them evenly over the window, so that a storm of failures cannot hide an
 * earlier cause.
 */
export async function failures(context: Context, options: WindowOptions = {}): Promise<Failures> {
  checkKeys("failures", options, ["name", "window"]);
  const only = optionalText("failures: name", options.name);
  const window = duration("failures: window", options.window ?? "24h");

  const { now, names } = await historyNames(context, only);
  const since = Math.ceil(now - window);
  const counted = await countGroups(context, groupsOf(names, ["failed"]), since);
  const totals = counted.map(({ value }) => value);
  const allFit = sumBy(totals, Number) <= context.sampleSize;
  const sizes = deal(totals, Math.ceil(context.sampleSize * (allFit ? 1 : WHEN_INEXACT)));
  const shares = counted.map(({ name, value, precision }, at): Share => {
    const more = precision !== "exact";
    const stride = Math.max(1, Math.ceil(value / (sizes[at] || 1)));
    return { name, count: more ? Math.ceil(value / 2) : value + MARGIN, stride, more };
  });

  const { rows, isAll } = await readErrors(context, only, since, shares);
  const groups: FailureGroup[] = [];
  for (const ofName of groupBy(rows, ({ name }) => name)) {
    for (const cause of await byCause(ofName)) groups.push(sumUp(cause));
  }
  groups.sort((a, b) => b.failed - a.failed || b.retrying - a.retrying || +b.lastAt - +a.lastAt);
  return {
    now: toDate(now),
    since: toDate(since),
    groups: groups.slice(0, MAX_GROUPS),
    complete:
      isAll &&
      groups.length <= MAX_GROUPS &&
      shares.every(({ stride, more }) => stride === 1 && !more),
  };
}

function sumUp({ key, items }: Cause<Row>): FailureGroup {
  const { name, chain, latest } = items.reduce((a, b) => (b.latest[0] > a.latest[0] ? b : a));
  return {
    key,
    name,
    error: summaryOf(chain) as ErrorSummary,
    wordings: items.length,
    mainWordings: items
      .toSorted((a, b) => b.jobs - a.jobs || b.latest[0] - a.latest[0])
      .slice(0, MAIN_WORDINGS)
      .map(({ chain, jobs }) => ({ error: summaryOf(chain) as ErrorSummary, jobs })),
    failed: sumBy(items, (row) => row.failed),
    retrying: sumBy(items, (row) => row.retrying),
    recovered: sumBy(items, (row) => row.recovered),
    firstAt: toDate(items.reduce((first, row) => Math.min(first, row.firstAt), latest[1])),
    lastAt: toDate(latest[1]),
    lastJobId: latest[2],
  };
}

function readErrors(
  { db, tables, sampleSize }: Context,
  only: string | undefined,
  start: number,
  shares: Share[],
): Promise<{ rows: Row[]; isAll: boolean }> {
  const { jobs, jobAttempts } = tables;
  const since = timeAt(start);
  const hasFailed = sql`job.name = share.name and job.status = 'failed'`;
  // The sample is drawn from the finishing times in the index, so only the sampled jobs are fetched
  // from the table.
  const failed = (direction: string, when: SQL): SQL => sql`
    select job.id from (
      select finished_at, count(*) from (
        select finished_at, row_number() over () as n from (
          select job.finished_at from ${jobs} as job, ${NO_SORT}
          where ${hasFailed} and job.finished_at >= ${since} and ${when}
          order by job.finished_at ${sql.raw(direction)}
          limit share.count
        ) as job
      ) as numbered
      where (n - 1) % share.stride = 0
      group by 1
    ) as picked,
    lateral (
      select job.id from ${jobs} as job where ${hasFailed} and job.finished_at = picked.finished_at limit picked.count
    ) as job`;
  const last = sql`id, finished_at, to_json(${CHAIN})::text as chain`;
  return readRow(
    db,
    sql`
      with recent as materialized (
        select job_id as id
        from (select job_id, finished_at from ${jobAttempts} order by id desc limit ${sampleSize}::int) as attempt
        where finished_at >= ${since}
      ),
      attempts as materialized (select count(*) < ${sampleSize}::int as all_fit from recent),
      chosen as materialized (
        (select id from recent
          limit (select case when not all_fit then ${Math.ceil(sampleSize * WHEN_INEXACT)}::int end from attempts))
        union
        select job.id
        from jsonb_to_recordset(${jsonb(shares)}) as share(name text, count int, stride int, more boolean),
        lateral (${failed("desc", sql`true`)} union all ${failed("asc", sql`share.more`)}) as job
      ),
      errors as materialized (
        select job.name, last.chain, count(*) as jobs,
          count(*) filter (where job.status = 'failed') as failed,
          count(*) filter (where job.status in ('pending', 'processing')) as retrying,
          count(*) filter (where job.status = 'completed') as recovered,
          ${millis(sql`min(last.finished_at)`)} as first,
          max(array[last.id, ${millis(sql`last.finished_at`)}, job.id]) as latest,
          sum(length(last.chain)) over (partition by length(last.chain) / 1000 order by hashtext(last.chain))
            <= ${CHARACTERS * sampleSize}::bigint as fits
        from ${jobs} as job, lateral ${lastFailure(tables, last)} as last
        where job.id = any(array(select id from chosen))
          and ${unindexed(sql`job.status`)} <> 'cancelled' and last.finished_at >= ${since}
          ${only === undefined ? undefined : sql`and ${unindexed(sql`job.name`)} = ${only}::text`}
        group by 1, 2
      )
      select ${rowsOf(sql`
        select name, chain::json, jobs, failed, retrying, recovered, first as "firstAt", latest
        from errors where fits`)} as rows,
        (select all_fit from attempts) and not exists (select from errors where not fits) as "isAll"`,
  );
}
