// The statements that read and write `job_steps`. A write adds or changes single rows, so what a job writes
// grows with what it stores, and no faster.
import { type SQL, sql } from "drizzle-orm";
import {
  type FenceOptions,
  fenced,
  LEASE_COLUMNS,
  leaseIdOf,
  optionsOf,
  type Written,
} from "../../../core/settle/fence.js";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { builtOnce, type Input } from "../../../db/sql/built-once.js";
import { waitingAtMost } from "../../../db/sql/locks.js";
import {
  andAlso,
  anyOf,
  asciiJson,
  jsonb,
  millis,
  plus,
  textArray,
} from "../../../db/sql/params.js";
import { among, atAddresses, exactly } from "../../../db/sql/planner.js";
import { failUnless } from "../../../db/transactions/last-write.js";
import type { Tables } from "../../../schema/tables.js";
import { BATCH_CHARACTERS } from "../../../worker/claiming/prefetch.js";
import type { HeldJob } from "../../../worker/held-job.js";
import { reportsResults, resultsName } from "../children/saved-results.js";
import type { Entry } from "../engine/log.js";
import { shared, sharedRead } from "./batching.js";
import { HAS_OLD_STEPS, MOVED_TO_ROWS } from "./older-formats.js";
import { LOG_IDENTITY } from "./parking.js";

/** How many milliseconds a write waits for a call's row, which the app locks when it deletes a child. */
const PATIENCE = 100;

/** What one job writes at once. */
export interface LogWrite {
  job: HeldJob;
  entries: Entry[];
  /** The ids of the messages that those entries have received. */
  takes: number[];
  /** True if the job's own row has to change too: for its first entry, or to reset its failures. */
  touches: boolean;
  /** True if one of the entries has just completed. */
  progresses: boolean;
}

/** `alone` is true if the statement runs outside any transaction. */
type LogOptions = FenceOptions & { alone?: boolean };

/** Writes the entries of those jobs that pass the fence. */
export async function writeLogs(
  db: Handle,
  tables: Tables,
  writes: LogWrite[],
  options: LogOptions = {},
): Promise<Written> {
  const leases = new Set(await executeJson<string[]>(db, writing({ tables, writes, options })));
  return {
    accepted: writes.map(({ job }) => leases.has(leaseIdOf(job))),
    toReview: [],
    toClaim: [],
  };
}

const writing = builtOnce<{ tables: Tables; writes: LogWrite[]; options: LogOptions }>(
  (tables, input) => {
    const writes = input.at("writes");
    const jobs = writes.map((writes) => writes.map(({ job }) => job));
    const options = optionsOf(input.at("options"));
    const isImpatient = input.decide(
      ({ writes, options }) => Boolean(options.alone) && mayWait(writes),
    );
    return sql`
    with fenced as materialized (${fenced(tables, jobs, options, LEASE_COLUMNS)}),
    stored as (${upsert(tables, writes, isImpatient)})
    ${andAlso([...takeMessages(tables, writes), ...touchJobs(tables, writes)])}
    select to_json(array(select lease from fenced))::text as json
      ${options.mustPass && sql`, ${failUnless(sql`(select count(*) from fenced) = ${jobs.at("length")}::int`)}`}`;
  },
);

const isSome = (items: unknown[]): boolean => items.length > 0;

const mayWait = (writes: LogWrite[]): boolean =>
  writes.some(({ entries }) => entries.some(({ details }) => details.ids));

const charactersOf = (entries: Entry[]): number =>
  entries.reduce((sum, { value }) => sum + 200 + (value?.length ?? 0), 0);

/**
 * A step's transaction can commit just as its branch loses a race, and the worker then believes it cancelled. In
 * whichever order the two writes arrive, the step is `completed`, because its writes are there. But the handler never
 * got its outcome, so that has no place in the order, and no replay hands it out.
 */
const COMMITTED_UNSEEN: SQL = sql`(step.kind = 'step' and array[step.status, excluded.status] @> '{completed,cancelled}')`;

function upsert({ jobSteps, now }: Tables, input: Input<LogWrite[]>, isImpatient: boolean): SQL {
  const rows = input.map((writes) =>
    JSON.stringify(writes.flatMap(({ job, entries }) => entries.map((entry) => rowOf(job, entry)))),
  );
  const values = textArray(
    input.map((writes) => writes.flatMap(({ entries }) => entries.map(({ value }) => value ?? ""))),
  );
  return sql`
    insert into ${jobSteps} as step (
      job_id, name, try, kind, status, value, error, kept, attempt, details,
      call_order, outcome_order, revision, watching, watched_child_id, started_at, finished_at, until
    )
    select id, name, try, kind, status, value::json, error::json, kept, attempt, details::json,
      called, ended, revision, watching, child,
      ${plus(now, sql`coalesce(started, 0)`)}, ${plus(now, sql`finished`)},
      coalesce(to_timestamp(until / 1000), date_trunc('milliseconds', ${plus(now, sql`lasts`)}))
    from rows from (
      json_to_recordset(${rows}::text::json) as (
        lease text, id bigint, name text, try int, kind text, status text, error text, kept boolean,
        attempt int, details text, called int, ended int, revision int, watching boolean, child bigint,
        started float8, finished float8, until float8, lasts float8
      ),
      unnest(${values})
    ) as given(
      lease, id, name, try, kind, status, error, kept, attempt, details, called, ended, revision,
      watching, child, started, finished, until, lasts, value
    )
    where ${among(sql`lease`, sql`select lease from fenced`)} ${isImpatient ? sql`and ${waitingAtMost(PATIENCE)}` : undefined}
    on conflict (job_id, name, try) do update
    set status = case when ${COMMITTED_UNSEEN} then 'completed' else excluded.status end,
        error = excluded.error, kept = excluded.kept, attempt = excluded.attempt,
        details = excluded.details, call_order = excluded.call_order,
        outcome_order = case when not ${COMMITTED_UNSEEN} then excluded.outcome_order end,
        revision = greatest(excluded.revision, step.revision), watching = excluded.watching,
        watched_child_id = case when excluded.watching then coalesce(excluded.watched_child_id, step.watched_child_id) end,
        value = case when excluded.finished_at is null and excluded.status <> 'open' then step.value
          else coalesce(excluded.value, case when excluded.status = step.status or ${COMMITTED_UNSEEN} then step.value end) end,
        until = coalesce(excluded.until, step.until),
        started_at = case when excluded.kind = 'step' and excluded.finished_at is not null and step.until is null
          then excluded.started_at else step.started_at end,
        finished_at = case when excluded.status <> 'open' then coalesce(excluded.finished_at, step.finished_at) end
    where excluded.revision > step.revision or ${COMMITTED_UNSEEN}`;
}

/**
 * An entry as `upsert` reads it. Times are milliseconds from now, so that the database's clock sets them. JSON is
 * nested as text, because Postgres would otherwise refuse escapes such as that of NUL.
 */
function rowOf(job: HeldJob, entry: Entry): object {
  const { name, kind, status, error, kept, attempt, details, revision, deadline } = entry;
  const now = performance.now();
  return {
    lease: leaseIdOf(job),
    id: job.id,
    name,
    try: entry.try,
    kind,
    status,
    error: error && asciiJson(error),
    kept,
    attempt,
    details: asciiJson(details),
    called: entry.callOrder,
    ended: entry.outcomeOrder,
    revision,
    watching: status === "open" && details.ids !== undefined,
    child: entry.watchedChild,
    started: entry.startedAt && Math.round(entry.startedAt - now),
    finished: entry.finishedAt && Math.round(entry.finishedAt - now),
    until: deadline?.until,
    lasts: deadline?.for,
  };
}

/**
 * CTEs that delete the messages which these entries have received, and the saved results of calls that have
 * completed.
 */
function takeMessages(tables: Tables, input: Input<LogWrite[]>): SQL[] {
  const { jobMessages } = tables;
  const ctes: SQL[] = [];
  // Messages are found by their job too. With only `id`, stale statistics can make Postgres read a whole index.
  const deleting = (given: Input<object[]>, columns: SQL, which: SQL): SQL => sql`
    delete from ${jobMessages} where ${atAddresses(sql`
      select message.ctid from jsonb_to_recordset(${jsonb(given)}) as given(lease text, job bigint, ${columns}),
      lateral (
        select ctid from ${jobMessages} where ${exactly(sql`job_id`, sql`given.job`)} and ${which} offset 0
      ) as message
      where ${among(sql`lease`, sql`select lease from fenced`)}`)}`;
  const taken = input.map((writes): object[] =>
    writes.flatMap(({ job, takes }) =>
      takes.map((id) => ({ lease: leaseIdOf(job), job: job.id, id })),
    ),
  );
  if (taken.decide(isSome))
    ctes.push(sql`taken as (${deleting(taken, sql`id bigint`, sql`id = given.id`)})`);
  const calls = input.map((writes): object[] =>
    writes.flatMap(({ job, entries }) =>
      entries
        .filter(({ status, details }) => details.ids && status === "completed")
        .map(({ name }) => ({ lease: leaseIdOf(job), job: job.id, name: resultsName(name) })),
    ),
  );
  if (reportsResults(tables) && calls.decide(isSome))
    ctes.push(sql`collected as (${deleting(calls, sql`name text`, sql`name = given.name`)})`);
  return ctes;
}

/** A step that completes shows that the job can go on, so its earlier failures no longer count against it. */
function touchJobs({ jobs }: Tables, input: Input<LogWrite[]>): SQL[] {
  const touched = input.map((writes) => writes.filter(({ touches }) => touches));
  if (!touched.decide(isSome)) return [];
  const idsOf = (some: LogWrite[]): number[] => some.map(({ job }) => job.id);
  const progressed = touched.map((writes) => writes.filter(({ progresses }) => progresses));
  const resets = sql`job.id = ${anyOf(progressed.map(idsOf))}`;
  return [
    sql`touched as (
      update ${jobs} as job
      set ${MOVED_TO_ROWS},
          failures = case when ${resets} then 0 else job.failures end,
          lost_workers = case when ${resets} then 0 else job.lost_workers end
      where job.id = any(array(select id from fenced where id = ${anyOf(touched.map(idsOf))}))
    )`,
  ];
}

/** Writes one job's entries in a shared statement. It gives false if the job's row was locked, or its lease is gone. */
export const storeLog = shared<LogWrite, boolean>({
  run: async (db, { tables }, writes, alone) =>
    (await writeLogs(db, tables, writes, { alone })).accepted,
  joining() {
    let characters = 0;
    return ({ entries }) => {
      if (characters >= BATCH_CHARACTERS) return false;
      characters += charactersOf(entries);
      return true;
    };
  },
});

/** What a job's own row says about its step log. */
export interface LogHead {
  /** The job's `LOG_IDENTITY`. */
  identity: string;
  /** True if an earlier release has stored steps that have not been moved into rows yet. */
  hasOldSteps: boolean;
  /** The attempt in which the job last restarted, or 1. */
  restartedIn: number;
}

export interface StoredLog extends LogHead {
  entries: (Entry & { watching: boolean })[];
}

/** The `LogHead` of the row named `job`, as JSON. */
export const LOG_HEAD: SQL = sql`json_build_object(
  'identity', ${LOG_IDENTITY}, 'hasOldSteps', ${HAS_OLD_STEPS},
  'restartedIn', coalesce((job.dj_options ->> 'restartedIn')::int, 1)
)`;

/** A row of `job_steps` as JSON, without its value. `entryFrom` reads it. */
export const ENTRY: SQL = sql`json_build_object(
  'name', name, 'try', try, 'kind', kind, 'status', status, 'error', error, 'kept', kept,
  'attempt', attempt, 'details', details, 'callOrder', call_order, 'outcomeOrder', outcome_order,
  'revision', revision, 'watching', watching,
  'took', case when kind = 'step' and status = 'completed' and until is null then ${millis(sql`finished_at - started_at`)} end
)`;

export function entryFrom(parsed: object, value: string | null): StoredLog["entries"][number] {
  const entry = parsed as StoredLog["entries"][number];
  entry.error ??= undefined;
  entry.value = value ?? undefined;
  return entry;
}

interface LogRow {
  id: number;
  head: string;
  entry: string | null;
  value: string | null;
}

// Each entry is a row of the answer, since a whole log may be too large for one string.
const reading = builtOnce<{ tables: Tables; ids: number[] }>((tables, input) => {
  const ofJob = sql`select ctid from ${tables.jobSteps} where ${exactly(sql`job_id`, sql`job.id`)}`;
  return sql`
    select job.id::float8, job.head, step.*
    from (
      select id, ${LOG_HEAD}::text as head from ${tables.jobs} as job where id = ${anyOf(input.at("ids"))} offset 0
    ) as job
    left join lateral (
      select ${ENTRY}::text as entry, value::text from ${tables.jobSteps} where ${atAddresses(ofJob)} offset 0
    ) as step on true`;
});

/**
 * Reads a job's step log, or gives undefined if the job has been deleted. Every write of the log locks the job's
 * row, so a read that comes after the claim misses nothing that an earlier run stored.
 */
export const readLog = sharedRead<number, StoredLog | undefined>(async (db, { tables }, ids) => {
  const rows = await execute<LogRow>(db, reading({ tables, ids }));
  const logs = new Map<number, StoredLog>();
  for (const { id, head, entry, value } of rows) {
    if (!logs.has(id)) logs.set(id, { ...JSON.parse(head), entries: [] });
    if (entry !== null) logs.get(id)?.entries.push(entryFrom(JSON.parse(entry), value));
  }
  return ids.map((id) => logs.get(id));
});

/**
 * Reads one call's stored details. It gives undefined while the job's row is locked, since a write may be in
 * progress.
 */
export async function readDetails(
  db: Handle,
  { jobs, jobSteps }: Tables,
  id: number,
  entry: Entry,
): Promise<Entry["details"] | undefined> {
  // This takes two statements, because a single one would read from a snapshot that is older than its lock.
  const free = await execute(
    db,
    sql`select 1 from ${jobs} where id = ${id}::bigint for share skip locked`,
  );
  if (free.length === 0) return undefined;
  return executeJson(
    db,
    sql`
      select coalesce((
        select details::text from ${jobSteps}
        where job_id = ${id}::bigint and name = ${entry.name}::text and try = ${entry.try}::int
      ), '{}') as json`,
  );
}
