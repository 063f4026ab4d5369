import { type SQL, sql } from "drizzle-orm";
import { type ExtraConfigColumn, type IndexBuilder, index, uniqueIndex } from "drizzle-orm/pg-core";
import type { JobColumns } from "./types.js";

// Statements repeat these predicates word for word, which is how Postgres matches an index.

/** A job that holds its `uniqueKey`: until it finishes, or for as long as it throttles. */
export const HOLDS_UNIQUE_KEY: SQL = sql`unique_key is not null and (finished_at is null or throttled_until is not null)`;

/** The one job that a `fifoKey` lets through. */
export const HOLDS_FIFO_KEY: SQL = sql`fifo_key is not null and (status in ('pending', 'processing') or (status = 'failed' and block_on_failure))`;

// Spelt so that neither the pending index nor the lease index fits. The planner could choose
// those for one key's jobs, and walk every other key's backlog.
export const LIMITED_PENDING: SQL = sql`limit_key is not null and status || '' = 'pending'`;
export const LIMITED_RUNNING: SQL = sql`limit_key is not null and status || '' = 'processing'`;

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
    // Claims read only this index, so history costs them nothing.
    index(name("pending"))
      .on(job.name, job.priority, job.runAt, job.id)
      .where(sql`status = 'pending'`),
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
    index(name("limit_running")).on(job.name, job.limitKey).where(LIMITED_RUNNING),

    uniqueIndex(name("fifo_holder")).on(job.fifoKey).where(HOLDS_FIFO_KEY),
    index(name("fifo_waiting"))
      .on(job.fifoKey, job.id)
      .where(sql`fifo_key is not null and status = 'waiting'`),
    index(name("blocked_by"))
      .on(job.blockedBy)
      .where(sql`blocked_by is not null and status = 'waiting'`),
    // Retention asks this about every job, and each look would read GIN's whole list of new entries.
    index(name("depends_on"))
      .using("gin", job.dependsOn)
      .with({ fastupdate: "off" })
      .where(sql`depends_on is not null`),
    index(name("to_review")).on(job.toReview, job.id).where(sql`to_review is not null`),
  ];
}
