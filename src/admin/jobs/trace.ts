// Reads the part of a job's step log that is worth showing. A step log may have 50,000 steps and
// 256 MiB of values, and no index has their order. So Postgres numbers the steps without reading
// their values, chooses a few to show as spans, and sums up the ranges between them as folds.
import { type SQL, sql } from "drizzle-orm";
import { keyOption } from "../../core/enqueue/keys.js";
import { millis } from "../../db/sql/params.js";
import { among, exactly } from "../../db/sql/planner.js";
import type { StoredChild } from "../../features/workflows/children/read.js";
import { IS_AWAITED, isBehind, isOpen, WAIT_ID } from "../../features/workflows/messages/answer.js";
import { allSteps } from "../../features/workflows/storage/older-formats.js";
import { boolean, checkKeys, wholeNumber } from "../../options.js";
import { fromJsonToShow } from "../../payloads/json.js";
import { LAST_CHUNK_BEFORE_RESTART } from "../../schema/stored-options.js";
import type { Tables } from "../../schema/tables.js";
import type { Context } from "../context.js";
import { type Raw, rowsOf, toDate, withDates } from "../read.js";
import type { Fold, JobSummary, Span, SpanState, Trace, TraceOptions } from "../types/index.js";
import { withChildren } from "./calls.js";
import { childCount, STEP_FIELDS, type StoredStep } from "./waits.js";

export const MAX_SPANS = 150;
/** How many steps of each sort are shown, if a trace has more than MAX_SPANS. */
const SHOWN = { first: 5, last: 10, open: 20, failed: 20, slowest: 3 };
/**
 * The other steps go into about FOLDS folds, whose size is a multiple of FOLD steps. Two clicks
 * then reach any step.
 */
const FOLDS = 25;
const FOLD = 100;
/** A value of more than this many bytes of JSON is left out, unless its step is read alone. */
const LARGE = 4_000;

interface SpanRow
  extends StoredStep,
    Pick<Span, "number" | "attempt" | "kept" | "isLarge" | "wait" | "received"> {
  isAwaited: boolean;
  /** JSON, for a stream that has not completed. */
  chunks: string | null;
}

export interface TraceRow extends Pick<Trace, "stepCount" | "failedCount" | "callCount"> {
  spans: SpanRow[];
  folds: Raw<Fold>[];
}

/** The `TraceRow` of a row named `job`. */
export function traceOf(tables: Tables, options: TraceOptions): SQL {
  checkKeys("trace", options, ["first", "last", "find", "failed"]);
  const first = wholeNumber("trace: first", options.first ?? 1, 1);
  const last = options.last === undefined ? null : wholeNumber("trace: last", options.last, first);
  const find = options.find === undefined ? null : keyOption("trace: find", options.find);
  const onlyFailed = boolean("trace: failed", options.failed ?? false);
  const isSearch = find !== null || onlyFailed;

  const some = (count: number, order: SQL, which: SQL = sql`true`): SQL =>
    sql`(select n, name, try from wanted where ${which} order by ${order} limit ${count}::int)`;
  const chosen = isSearch
    ? some(MAX_SPANS, sql`n`)
    : sql`select n, name, try from wanted where (select count(*) from wanted) <= ${MAX_SPANS}::int
      union ${some(SHOWN.first, sql`n`)} union ${some(SHOWN.last, sql`n desc`)}
      union ${some(SHOWN.open, sql`n desc`, sql`status = 'open'`)}
      union ${some(SHOWN.failed, sql`n desc`, sql`status = 'failed'`)}
      union ${some(SHOWN.slowest, sql`finished_at - started_at desc`, sql`kind = 'step' and finished_at - started_at > interval '0.1s'`)}`;
  const foldSize = sql`(select ceil(count(*) / ${FOLDS * FOLD}::float8)::int * ${FOLD}::int from wanted)`;
  const isLarge = sql`(${first !== last}::boolean
    and (pg_column_size(step.value) > ${LARGE}::int or octet_length(step.value::text) > ${LARGE}::int))`;

  return sql`(
    with numbered as materialized (
      select row_number() over (order by coalesce(call_order, (details ->> 'order')::int) nulls first, started_at, name)::int as n,
        name, try, kind, status, started_at, finished_at,
        status = 'failed' or kind = 'step' and until is not null as troubled
      from (${allSteps(tables)}) as step
    ),
    wanted as not materialized (
      select * from numbered
      where n >= ${first}::int ${last === null ? undefined : sql`and n <= ${last}::int`}
        ${find === null ? undefined : sql`and strpos(lower(name), lower(${find}::text)) > 0`}
        ${onlyFailed ? sql`and troubled` : undefined}
    ),
    chosen as materialized (${chosen})
    select json_build_object(
      'stepCount', count(*), 'failedCount', count(*) filter (where troubled),
      'callCount', count(*) filter (where kind in ('call', 'callMany')),
      'spans', ${rowsOf(sql`
        select (select n from chosen where name = step.name and try = step.try) as number,
          ${STEP_FIELDS}, step.attempt, step.kept, ${IS_AWAITED} as "isAwaited",
          case when step.kind not in ('race', 'callMany') and not ${isLarge} then step.value::text end as value,
          (step.kind not in ('race', 'callMany') and ${isLarge}) is true as "isLarge",
          case when step.kind = 'receive' and step.status <> 'cancelled' then step.value ->> 'name' end as received,
          case when ${isOpen(tables)} and not ${isBehind(tables)} then ${WAIT_ID} end as wait,
          case when step.status <> 'completed' and step.details -> 'stream' is not null then ${chunksOf(tables)} end as chunks
        from (${allSteps(tables)}) as step
        where ${among(sql`(step.name, step.try)`, sql`select name, try from chosen`)}
        order by number`)},
      'folds', ${rowsOf(sql`
        select min(n) as first, max(n) as last,
          count(*) filter (where status = 'failed') as failed, count(*) filter (where status = 'open') as open,
          ${millis(sql`min(started_at)`)} as "startedAt",
          case when every(status <> 'open') then ${millis(sql`max(finished_at)`)} end as "endedAt"
        from wanted where ${!isSearch}::boolean and not ${among(sql`n`, sql`select n from chosen`)}
        group by width_bucket(n, array(select n from chosen order by n)), (n - 1) / ${foldSize}
        order by first`)}
    )
    from numbered
  )`;
}

/**
 * The chunks of the latest attempt of the stream named `step`. Each new attempt deletes the earlier
 * chunks.
 */
function chunksOf({ jobChunks }: Tables): SQL {
  return sql`(
    select json_agg(chunk.value order by position)::text from ${jobChunks} as chunk
    where ${exactly(sql`job_id`, sql`job.id`)} and position > coalesce(${LAST_CHUNK_BEFORE_RESTART}, 0)
      and chunk.step = step.name and chunk.value is not null
  )`;
}

type Job = Pick<JobSummary, "id" | "status"> & { now: Date };

export async function readTrace(
  context: Context,
  job: Job,
  { spans, folds, ...counts }: TraceRow,
): Promise<Pick<Trace, keyof TraceRow>> {
  const calls = spans.filter(({ details }) => details.ids);
  const children = await withChildren(
    context,
    calls.map(({ name, details }) => ({
      caller: job.id,
      step: name,
      name: details.job as string,
      total: childCount(details),
    })),
  );
  return {
    ...counts,
    spans: spans.map((row) => ({
      ...spanOf(row, job),
      children: children[calls.indexOf(row)] ?? null,
    })),
    folds: folds.map(withDates<Fold>),
  };
}

function spanOf(row: SpanRow, job: Job): Omit<Span, "children"> {
  const { number, name, attempt, kept, isLarge, wait, received, details, since, until, ended } =
    row;
  const { tries = [], triedAt, race = null, winner = null, messages = [], match } = details;
  const kind = details.stream ? "stream" : row.kind;
  // A try's times are by the worker's clock. The first try began when the step did, which is known
  // by the database's clock, so all are shifted to fit that.
  const tryTime = (at: number): Date =>
    toDate(Math.min(since + at - (tries[0]?.at ?? 0), ended ?? job.now.getTime()));
  const isRetried =
    triedAt !== undefined && triedAt >= (tries.at(-1)?.at ?? 0) + (tries.at(-1)?.took ?? 0);
  return {
    ...{
      number,
      name,
      kind,
      attempt,
      kept,
      isLarge,
      wait,
      received,
      race,
      winner,
      messages,
      match,
    },
    state: stateOf(row, job),
    startedAt: toDate(since),
    endedAt: ended === null ? null : toDate(ended),
    until: until === null ? null : toDate(until),
    tries: tries.map(({ attempt, at, took, error }) => ({
      attempt,
      startedAt: tryTime(at),
      endedAt: tryTime(at + took),
      error,
    })),
    retriedAt: isRetried ? tryTime(triedAt) : null,
    woken: details.woken ?? false,
    ...outcomeOf(row),
  };
}

/**
 * Extracts the app's value and error from the form in which the step log stores each kind of step.
 */
function outcomeOf(row: SpanRow): Pick<Span, "value" | "error"> {
  const { kind, status, details } = row;
  const json = row.chunks ?? (status === "cancelled" ? null : row.value);
  const value = json === null ? undefined : fromJsonToShow(json);
  const plain = { value, error: status === "failed" ? row.error : null };
  if (value === undefined) return plain;
  if (kind === "receive") return { ...plain, value: (value as { data: unknown }).data };
  if (kind === "call") {
    const { result, error = null } = value as StoredChild;
    return { ...plain, value: result, error };
  }
  // Text chunks are joined here, so that `redact` sees a mail address whole even if it came in
  // pieces.
  const isText =
    details.stream && Array.isArray(value) && value.every((chunk) => typeof chunk === "string");
  return isText ? { ...plain, value: value.join("") } : plain;
}

function stateOf({ kind, status, until, isAwaited }: SpanRow, job: Job): SpanState {
  if (status !== "open") return status === "cancelled" ? "lost" : status;
  if (!isAwaited) return "abandoned";
  if (until === null ? kind !== "step" : until > job.now.getTime()) return "waiting";
  return kind === "step" && job.status === "processing" ? "running" : "due";
}
