import { type SQL, sql } from "drizzle-orm";
import { jsonb, millis } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import { deal } from "../features/limits/room.js";
import { checkKeys, duration } from "../options.js";
import { groupBy, sumBy } from "./arrays.js";
import { byCause, type Cause } from "./causes.js";
import type { Context } from "./context.js";
import { countGroups, groupsOf } from "./counts.js";
import { MESSAGE_LENGTH } from "./error-words.js";
import { optionalText } from "./filter.js";
import { type Chain, chainOf, lastFailure, summaryOf } from "./last-error.js";
import { historyNames } from "./names.js";
import { readRow, rowsOf, timeAt, toDate } from "./read.js";
import type { ErrorSummary, FailureGroup, Failures, WindowOptions } from "./types/index.js";

const MAX_GROUPS = 200;
/** For jobs that fail between their count and their reading. */
const MARGIN = 100;

/** The jobs of one name whose last errors are the same to the letter. */
interface Row extends Pick<FailureGroup, "name" | "failed" | "retrying" | "recovered"> {
  chain: Chain;
  firstAt: number;
  /** The id of the latest attempt, its time and its job. */
  latest: [number, number, number];
}

/** Which of a name's failed jobs to read: of the latest `count`, one in every `stride`. */
interface Share {
  name: string;
  count: number;
  stride: number;
  /** True if there are more, so that it reads the earliest `count` too. */
  more: boolean;
}

/**
 * Groups jobs by the cause of their last error. It reads the jobs of the latest `sampleSize` attempts,
 * and as many jobs that failed for good, so that a storm of retries cannot hide those. If those are
 * more, it reads them evenly, so that a storm of failures cannot hide an earlier cause.
 */
export async function failures(context: Context, options: WindowOptions = {}): Promise<Failures> {
  checkKeys("failures", options, ["name", "window"]);
  const only = optionalText("failures: name", options.name);
  const window = duration("failures: window", options.window ?? "24h");

  const { now, names } = await historyNames(context, only);
  const since = Math.ceil(now - window);
  const counted = await countGroups(context, groupsOf(names, ["failed"]), since);
  const sizes = deal(
    counted.map(({ value }) => value),
    context.sampleSize,
  );
  const shares = counted.map(({ name, value, precision }, at): Share => {
    const more = precision !== "exact";
    const stride = Math.max(1, Math.ceil(value / (sizes[at] || 1)));
    return { name, count: more ? Math.ceil(value / 2) : value + MARGIN, stride, more };
  });

  const { rows, allAttempts } = await readErrors(context, only, since, shares);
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
      allAttempts &&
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
): Promise<{ rows: Row[]; allAttempts: boolean }> {
  const { jobs, jobAttempts } = tables;
  const since = timeAt(start);
  const failed = (direction: string): SQL => sql`
    select id from (
      select id, row_number() over () as n from (
        select job.id from ${jobs} as job, ${NO_SORT}
        where job.name = share.name and job.status = 'failed' and job.finished_at >= ${since}
        order by job.finished_at ${sql.raw(direction)}
        limit share.count
      ) as job
    ) as numbered
    where (n - 1) % share.stride = 0`;
  const last = sql`id, finished_at, ${chainOf(MESSAGE_LENGTH)} as chain`;
  return readRow(
    db,
    sql`
      with recent as materialized (
        select job_id as id
        from (select job_id, finished_at from ${jobAttempts} order by id desc limit ${sampleSize}::int) as attempt
        where finished_at >= ${since}
      ),
      failed as materialized (
        select job.id
        from jsonb_to_recordset(${jsonb(shares)}) as share(name text, count int, stride int, more boolean),
        lateral (${failed("desc")} union all ${failed("asc")} and share.more) as job
      )
      select ${rowsOf(sql`
        select job.name, last.chain,
          count(*) filter (where job.status = 'failed') as failed,
          count(*) filter (where job.status in ('pending', 'processing')) as retrying,
          count(*) filter (where job.status = 'completed') as recovered,
          ${millis(sql`min(last.finished_at)`)} as "firstAt",
          max(array[last.id, ${millis(sql`last.finished_at`)}, job.id]) as latest
        from ${jobs} as job, lateral ${lastFailure(tables, last)} as last
        where job.id = any(array(select id from recent union select id from failed))
          and job.status || '' <> 'cancelled' and last.finished_at >= ${since}
          ${only === undefined ? undefined : sql`and job.name || '' = ${only}::text`}
        group by 1, 2`)} as rows,
        (select count(*) from recent) < ${sampleSize}::int as "allAttempts"`,
  );
}
