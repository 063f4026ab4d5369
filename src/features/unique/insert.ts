import { type SQL, sql } from "drizzle-orm";
import { NO_CLAUSES } from "../../core/enqueue/insert.js";
import type { Insert, InsertFrom, Insertion, SelectInsertion, Spec } from "../../core/hooks.js";
import type { Clauses, NewJob } from "../../core/types.js";
import { columnName } from "../../db/columns/app-columns.js";
import { list, plus, textArray } from "../../db/sql/params.js";
import { among } from "../../db/sql/planner.js";
import { eachHas } from "../../each-has.js";
import { JobsError } from "../../errors.js";
import { HOLDS_UNIQUE_KEY } from "../../schema/indexes.js";
import type { Enqueued } from "../../types/enqueue.js";

const ON_CONFLICT: SQL = sql`on conflict (name, unique_key) where ${HOLDS_UNIQUE_KEY}`;

/** The columns that a later debounced call leaves as the first call set them. */
const KEPT_BY_DEBOUNCE =
  /^(id|name|created_at|unique_key|debounced|throttled_until|status|fifo_key|block_on_failure|depends_on|blocked_by|to_review)$/;

/** A later debounced call puts the job off, but not beyond its `maxWait`. */
const DEBOUNCED_RUN_AT: SQL = sql`least(excluded.run_at, ${plus(sql`job.created_at`, sql`(excluded.dj_options -> 'maxWait')`)})`;

/** Inserts the jobs whose keys are free. For each of the others, it gives the id of the job that holds the key. */
export async function insertUnique(insertion: Insertion, next: Insert): Promise<Enqueued[]> {
  const { spec, jobs, clauses } = insertion;
  if (!jobs.some((job) => keyOf(job))) return next(insertion);

  // A single key is usually new, so a short statement is tried first. The full one below takes twice as long,
  // mostly to plan.
  if (hasOnlyKey(insertion)) {
    const only = clauses === NO_CLAUSES ? ifKeyIsNew(spec) : { ...clauses, ...ifKeyIsNew(spec) };
    const added = await next({ ...insertion, clauses: only });
    if (added.length > 0) return added;
  }

  const distinct = withoutRepeats(jobs);
  const keys = textArray(distinct.flatMap((job) => (keyOf(job) ? JSON.stringify(keyOf(job)) : [])));
  // One probe for each key. Under stale statistics, `= any` would read all the keys of the name.
  const keyHolders = sql`
    select holder.* from unnest((select ${keys}::jsonb[])) as wanted(key),
    lateral (${holdersOf(spec)} and unique_key = wanted.key #>> '{}' offset 0) as holder`;
  const shared = withKeys(spec, clauses, keyHolders);
  const debounces = distinct.some(({ row }) => row.debounced);

  const rows = await next({
    ...insertion,
    jobs: distinct,
    clauses: {
      ...shared,
      ctes: [...shared.ctes, sql`under_way as materialized (${underWay(spec)})`],
      conditions: [
        ...shared.conditions,
        (row) => sql`not ${among(sql`${row} ->> 'unique_key'`, sql`select key from under_way`)}`,
      ],
      onConflict: (columns) =>
        onDuplicate(debounces ? [...new Set([...columns, ...optionalColumns(insertion)])] : []),
      returning: {
        columns: sql`unique_key as key, xmax <> 0 as duplicate`,
        otherRows: sql`select id::float8, null, key, true from under_way`,
      },
    },
  }).catch(explainHidden);
  return inGivenOrder(jobs, rows as (Enqueued & { key: string | null })[]);
}

/** An INSERT names these only if some job gives them, but a debounced call that leaves one out has to reset it. */
function optionalColumns({ spec, db }: Insertion): string[] {
  const linked = (spec.link ? [...spec.tables.appColumns.values()] : [])
    .filter((column) => !column.generated && !column.generatedIdentity)
    .map((column) => columnName(db, column));
  return ["priority", "max_attempts", "dj_options", ...linked];
}

// Postgres's own words are about a policy, and send people to look for a fault in that.
function explainHidden(error: JobsError): never {
  if (!error.message?.includes("(USING expression)")) throw error;
  throw new JobsError(
    "DATABASE_ERROR",
    "The uniqueKey is held by a job that row-level security hides from this role. Put the tenant in the key.",
    { cause: error.cause },
  );
}

export function insertUniqueFrom(insertion: SelectInsertion, next: InsertFrom): Promise<number> {
  const { spec, fields, values, clauses } = insertion;
  if (!fields.uniqueKey) return next(insertion);
  return next({
    ...insertion,
    values: { ...values, unique_key: sql`${fields.uniqueKey}::text` },
    clauses: {
      ...withKeys(spec, clauses, holdersOf(spec)),
      onConflict: () => sql`${ON_CONFLICT} do nothing`,
    },
  });
}

/** A query for the name's jobs that hold a key. More conditions can follow it. */
function holdersOf({ name, tables }: Spec): SQL {
  return sql`
    select id, unique_key, status, debounced, throttled_until from ${tables.jobs}
    where ${HOLDS_UNIQUE_KEY} and name = ${name}::text`;
}

/**
 * Rows are inserted in the order of their keys, so that two calls with the same keys cannot deadlock. Before that,
 * jobs whose throttle has run out give up their keys. The condition that counts those jobs is what makes Postgres
 * update them first.
 */
function withKeys({ tables }: Spec, clauses: Clauses, keyHolders: SQL): Clauses {
  const hasRunOut = sql`throttled_until <= ${tables.now}`;
  const expired = sql`dj_expired as (
    update ${tables.jobs} set unique_key = null
    where id = any(array(select id from dj_holders where ${hasRunOut}))
      and ${hasRunOut} and unique_key || '' is not null
    returning 1
  )`;
  return {
    ...clauses,
    ctes: [...clauses.ctes, sql`dj_holders as (${keyHolders})`, expired],
    conditions: [...clauses.conditions, () => sql`(select count(*) from dj_expired) >= 0`],
    sortBy: "unique_key",
  };
}

/**
 * A query for the holders that have left `pending`, whose ids a duplicate can return without touching them. ON
 * CONFLICT would lock them until the app commits, and a stream of duplicates would then never leave a running
 * job's row free for its completion.
 */
function underWay({ tables }: Spec): SQL {
  return sql`
    select id, unique_key as key from dj_holders
    where status <> 'pending' and not debounced and (throttled_until > ${tables.now}) is not false`;
}

// This is an update even when there is nothing to change, since DO NOTHING would return no id in a race. Its lock
// also keeps a pending holder from starting before the caller's own changes are committed.
function onDuplicate(columns: string[]): SQL {
  const changes = columns
    .filter((name) => !KEPT_BY_DEBOUNCE.test(name))
    .map((name) => {
      const column = sql.identifier(name);
      const value = name === "run_at" ? DEBOUNCED_RUN_AT : sql`excluded.${column}`;
      return sql`${column} = case when job.debounced and excluded.debounced
        then ${value} else job.${column} end`;
    });
  return sql`${ON_CONFLICT} do update set ${list([sql`unique_key = job.unique_key`, ...changes])}`;
}

/** True for a single job that is pending at once. A debounce or a throttle expects duplicates, and so is left out. */
function hasOnlyKey({ jobs, clauses, unsent }: Insertion): boolean {
  const [{ row }] = jobs as [NewJob];
  const special = unsent || row.debounced || row["+throttled_until"] || row.status;
  return jobs.length === 1 && !special && clauses.ctes.length + clauses.conditions.length === 0;
}

/**
 * The clauses of the short statement. ON CONFLICT alone would wait for any transaction that has changed the
 * holder's row. Above READ COMMITTED, it would fail if a worker had so much as renewed the holder's lease. So NOT
 * EXISTS comes first. It ignores a finished job that still throttles, since no worker writes to that one, and the
 * OR is slow to plan.
 */
const ifKeyIsNew = eachHas(
  ({ name, tables }: Spec): Clauses => ({
    ctes: [],
    conditions: [
      (_row, values) => sql`not exists (
        select from ${tables.jobs}
        where finished_at is null and name = ${name}::text and unique_key = ${values.unique_key}::text
      )`,
    ],
    onConflict: () => sql`${ON_CONFLICT} do nothing`,
  }),
);

function keyOf({ row }: NewJob): string | undefined {
  return row.unique_key as string | undefined;
}

/** One statement cannot meet a key twice. The first job wins, or the last if both are debounced. */
function withoutRepeats(jobs: NewJob[]): NewJob[] {
  const distinct = new Map<string | NewJob, NewJob>();
  for (const job of jobs) {
    const key = keyOf(job) ?? job;
    const twin = distinct.get(key);
    if (!twin || (twin.row.debounced && job.row.debounced)) distinct.set(key, job);
  }
  return [...distinct.values()];
}

function inGivenOrder(jobs: NewJob[], rows: (Enqueued & { key: string | null })[]): Enqueued[] {
  const keyless = rows.filter(({ key }) => key === null).values();
  const byKey = new Map(rows.map((row) => [row.key, row as Enqueued]));
  return jobs.flatMap((job) => {
    const key = keyOf(job);
    // A job has no row if a condition has left it out, as when another worker got a tick first.
    if (key === undefined) return keyless.next().value ?? [];
    const first = byKey.get(key);
    if (!first) return [];
    byKey.set(key, { id: first.id, duplicate: true });
    return first;
  });
}
