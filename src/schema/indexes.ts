import { type SQL, sql } from "drizzle-orm";
import { type ExtraConfigColumn, type IndexBuilder, index, uniqueIndex } from "drizzle-orm/pg-core";
import type { JobColumns } from "./table-types.js";

// Statements repeat these predicates word for word, which is how Postgres matches an index.

/** A job holds its `uniqueKey` until it finishes, or for as long as its throttle lasts. */
export const HOLDS_UNIQUE_KEY: SQL = sql`unique_key is not null and (finished_at is null or throttled_until is not null)`;

/** The one job of a `fifoKey` that may run, or that has failed and blocks the others. */
export const HOLDS_FIFO_KEY: SQL = sql`fifo_key is not null and (status in ('pending', 'processing') or (status = 'failed' and block_on_failure))`;

// db/sql/planner.ts says why `status` is spelt oddly from here on.
const LIMITED_PENDING: SQL = sql`limit_key is not null and status || '' = 'pending'`;
export const LIMITED_RUNNING: SQL = sql`limit_key is not null and status || '' = 'processing'`;

// A job is ready if it was due when it was made, or has been seen to be due: see core/claim/ready.ts.
const READY: SQL = sql`'' || status = 'pending' and run_at <= coalesce(dj_ready_at, created_at)`;
export const READY_WITH_PRIORITY: SQL = sql`priority <> 0 and ${READY}`;
export const READY_WITH_LIMIT_KEY: SQL = sql`limit_key is not null and ${READY}`;
export const NOT_READY: SQL = sql`(priority <> 0 or limit_key is not null) and '' || status = 'pending' and run_at > coalesce(dj_ready_at, created_at)`;

export const FEW_PARENTS: SQL = sql`cardinality(depends_on) <= 32`;
export const MANY_PARENTS: SQL = sql`depends_on is not null and cardinality(depends_on) > 32`;

export const PARKED_ON_CALLS: SQL = sql`dj_parked -> 'calls' is not null and finished_at is null`;

/** A row of `job_steps` for a call whose watched child has finished or is gone. */
export const UNWATCHED_CALL: SQL = sql`watching and watched_child_id is null`;

// A B-tree cannot order these types, or refuses a value of more than a few kilobytes.
const NO_BTREE = /Json|Point|Line|Vector|Geometry/;

/** Whether one of the app's own columns on `jobs` gets an index. */
export function getsIndex({ columnType }: { columnType: string }): boolean {
  return !NO_BTREE.test(columnType);
}

/** Every index is partial, so a job pays only for the features that it uses. */
export function jobIndexes(
  prefix: string,
  job: Record<keyof JobColumns, ExtraConfigColumn>,
): IndexBuilder[] {
  const name = (purpose: string): string => `${prefix}jobs_${purpose}_idx`;
  return [
    // Claims take their jobs from this index, so history costs them nothing.
    index(name("pending"))
      .on(job.name, job.priority, job.runAt, job.id)
      .where(sql`status = 'pending'`),
    index(name("ready_priority")).on(job.name, job.priority).where(READY_WITH_PRIORITY),
    index(name("not_ready")).on(job.name, job.runAt).where(NOT_READY),
    // A row set to `processing` by hand has no lease, which counts as one that ran out.
    index(name("lease"))
      .on(sql`coalesce(locked_until, '-infinity')`)
      .where(sql`status = 'processing'`),
    index(name("finished"))
      .on(job.name, job.status, job.finishedAt)
      .where(sql`finished_at is not null`),

    uniqueIndex(name("unique_key")).on(job.name, job.uniqueKey).where(HOLDS_UNIQUE_KEY),
    index(name("limit_pending"))
      .on(job.name, job.limitKey, job.priority, job.runAt, job.id)
      .where(LIMITED_PENDING),
    index(name("limit_running")).on(job.name, job.lockedAt).where(LIMITED_RUNNING),
    // This has each key's jobs in the order of claims. Without the last two columns, Postgres would
    // pack a key's equal entries into one, and could skip none of them until all were dead.
    index(name("ready_key"))
      .on(job.name, job.limitKey, job.priority.desc().nullsFirst(), job.runAt, job.id)
      .where(READY_WITH_LIMIT_KEY),

    // This lets only one job hold a key, however workers race. Every job that gets a key has `djFifoTurn` 0.
    uniqueIndex(name("fifo_holder")).on(job.fifoKey, job.djFifoTurn).where(HOLDS_FIFO_KEY),
    index(name("fifo_waiting"))
      .on(job.fifoKey, job.id)
      .where(sql`fifo_key is not null and status = 'waiting'`),
    // Only workers of 0.2.0 read this index. Without it they would scan the table during a deploy.
    index(name("fifo_marked"))
      .on(job.fifoKey)
      .where(sql`fifo_key is not null and to_review || '' is not null`),

    index(name("blocked_by"))
      .on(job.blockedBy)
      .where(sql`blocked_by is not null and status = 'waiting'`),
    // GIN writes an entry for each parent whenever the child's row changes, so it holds only short
    // lists. With `fastupdate`, each lookup would read all the entries that are not yet merged.
    index(name("few_parents"))
      .using("gin", job.dependsOn)
      .with({ fastupdate: "off" })
      .where(FEW_PARENTS),
    // This index finds the children with long lists of parents. It also has all unfinished children, which workers
    // of 0.1.0 look for. `drizzle-kit push` would rebuild it every time if it mixed a plain column with an
    // expression.
    index(name("depends_on"))
      .on(sql`(status || '')`, sql`cardinality(depends_on)`)
      .where(
        sql`depends_on is not null and (status <> 'completed' or cardinality(depends_on) > 32)`,
      ),

    index(name("caller"))
      .on(job.djCaller, job.djCall, job.status)
      .where(sql`dj_caller is not null`),
    index(name("calling")).on(job.id).where(PARKED_ON_CALLS),

    index(name("to_review")).on(job.toReview, job.id).where(sql`to_review is not null`),
  ];
}
