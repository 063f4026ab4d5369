// What the holder of a lease can do with its job. Each is one change through the fence, for a batch
// of any size, and serves workers, `job.complete` and an app's own loop alike.

import { type SQL, sql } from "drizzle-orm";
import { sleep } from "../db/deadline.js";
import { executeJson } from "../db/execute.js";
import { type Handle, isTransaction } from "../db/handle.js";
import { LOCKED_RETRY, type OnLock } from "../db/locks.js";
import { asciiJson, fromAsciiJson, plus } from "../db/params.js";
import { LOCK_TIMEOUT, sqlState } from "../db/query-error.js";
import type { AttemptOutcome, ErrorRecord } from "../schema/types.js";
import { type Change, type FenceOptions, perJob, throughFence, type Written } from "./fence.js";
import { markOn } from "./marks.js";
import { endOfRun, fromFeatures, type Store } from "./seams.js";
import type { Lease } from "./types.js";

export type Write<Item> = (
  db: Handle,
  tables: Store,
  batch: readonly (Lease & Item)[],
  options?: FenceOptions,
) => Promise<Written>;

export interface Completion {
  /** JSON, if the definition keeps a result. */
  result: string | undefined;
}

export const complete: Write<Completion> = (db, tables, batch, options) =>
  throughFence(db, tables, batch, completion(tables, batch), options);

export function completion(
  tables: Store,
  batch: readonly (Lease & Completion)[],
  mark: SQL = markOn(tables, "complete"),
): Change {
  return {
    set: sql`status = 'completed',
      result = ${perJob(batch, ({ result }) => result)},
      finished_at = ${tables.now},
      to_review = ${mark},
      ${endOfRun(tables)}`,
  };
}

export interface Failure {
  /** `lost` is a fault that was not the handler's. It goes on record, but spends no attempt. */
  outcome: AttemptOutcome;
  error: ErrorRecord;
  /** Milliseconds until the next attempt, or null to fail for good. */
  retryIn: number | null;
}

export const fail: Write<Failure> = async (db, tables, batch, options) => {
  const write = (change: Change): Promise<Written> =>
    throughFence(db, tables, batch, change, options);
  const givingWay = failure(db, tables, batch, "skip");
  if (options?.onLock !== "wait" || !givingWay.isFollowed) return write(givingWay);
  if (await isInTransaction(db)) return write(failure(db, tables, batch, "wait"));

  // If it held the job's row while it waited for a linked one, it could deadlock with the app.
  for (;;) {
    try {
      return await write(givingWay);
    } catch (error) {
      if (!isLinkLocked(error)) throw error;
    }
    await sleep(LOCKED_RETRY);
  }
};

function failure(
  db: Handle,
  tables: Store,
  batch: readonly (Lease & Failure)[],
  onLockedLink: OnLock,
): Change & { isFollowed: boolean } {
  const { jobAttempts, now } = tables;
  const delay = sql`${perJob(batch, ({ retryIn }) => retryIn?.toString())}::float8`;
  const outcome = sql`(${perJob(batch, ({ outcome }) => `"${outcome}"`)} #>> '{}')`;
  const error = perJob(batch, ({ error }) => JSON.stringify(asciiJson(error)));
  const forGood = batch.some(({ retryIn }) => retryIn === null);
  const { ctes, pending } = afterFailures(db, tables, sql`changed`, forGood, onLockedLink);
  return {
    set: sql`${retryOrGiveUp(tables, sql`${delay} is null`)},
      failures = job.failures + (${outcome} <> 'lost')::int,
      run_at = coalesce(${plus(now, delay)}, job.run_at)`,
    after: [
      sql`recorded as (
        insert into ${jobAttempts} (job_id, attempt, outcome, error, started_at, finished_at)
        select id, attempt, ${outcome}, ${fromAsciiJson(sql`(${error} #>> '{}')`)}, locked_at, ${now}
        from changed as job
      )`,
      ...ctes,
    ],
    nowPending: pending,
    isFollowed: ctes.length > 0,
  };
}

/** True if a failure was not stored because the job that follows it links to a locked row. */
export function isLinkLocked(error: unknown): boolean {
  return sqlState(error) === LOCK_TIMEOUT;
}

/**
 * Also true after a BEGIN that the app ran by hand. Giving way there would end its transaction, and
 * the timeout for that would outlast the statement.
 */
export async function isInTransaction(db: Handle): Promise<boolean> {
  const begun = (): Promise<string> => executeJson(db, sql`select to_json(now())::text as json`);
  if (isTransaction(db)) return true;
  const first = await begun();
  return first === (await begun());
}

/** For the SET clause that ends a failed attempt, be it here or in a recovery. */
export function retryOrGiveUp(tables: Store, forGood: SQL): SQL {
  return sql`
    status = case when ${forGood} then 'failed' else 'pending' end,
    finished_at = case when ${forGood} then ${tables.now} end,
    to_review = case when ${forGood} then ${markOn(tables, "giveUp")} end,
    ${endOfRun(tables)}`;
}

/**
 * What follows from the failed attempts in the CTE `ended`: more CTEs, and a FROM clause for the names
 * of the jobs that are pending now. With "skip", a statement that runs by itself fails soon if it has to
 * wait for a row of the app's.
 */
export function afterFailures(
  db: Handle,
  tables: Store,
  ended: SQL,
  someForGood: boolean,
  onLock: OnLock,
): { ctes: SQL[]; pending: SQL } {
  const failed = sql`select id from ${ended} where status = 'failed'`;
  const retried = sql`${ended} where status = 'pending'`;
  const [follow] = someForGood
    ? fromFeatures(tables, (feature) => feature.afterFailure?.(db, tables, failed, onLock))
    : [];
  if (!follow) return { ctes: [], pending: retried };
  return {
    ctes: [sql`followed as (${follow})`],
    pending: sql`(select name from ${retried} union all select name from followed) as pending`,
  };
}

export interface Release {
  /** Milliseconds to snooze, or null to hand the job back to its old place. */
  snooze: number | null;
  /** From now on it runs in no larger batch than this. */
  batchLimit?: number;
}

/** Makes jobs pending again, as if they had not been claimed. */
export const release: Write<Release> = (db, tables, batch, options) => {
  const delay = perJob(batch, ({ snooze }) => snooze?.toString());
  const batchLimit = perJob(batch, ({ batchLimit }) => batchLimit?.toString());
  const set = sql`${unclaimed(tables)},
    run_at = coalesce(${plus(tables.now, delay)}, job.run_at),
    dj_batch_limit = coalesce(${batchLimit}::int, job.dj_batch_limit)`;
  return throughFence(db, tables, batch, { set, nowPending: sql`changed` }, options);
};

/** For the SET clause that ends a run which counts as no attempt. */
export function unclaimed(tables: Store): SQL {
  return sql`status = 'pending', attempt = job.attempt - 1, ${endOfRun(tables)}`;
}

export interface Renewal {
  /** Milliseconds from now. */
  lease: number;
  /** True to clear `claimed_ahead`, so that losing this job goes on its record. */
  started: boolean;
}

export const renew: Write<Renewal> = (db, tables, batch, options) => {
  const length = perJob(batch, ({ lease }) => String(lease));
  const started = perJob(batch, ({ started }) => (started ? "true" : undefined));
  const set = sql`locked_until = ${plus(tables.now, length)},
    claimed_ahead = job.claimed_ahead and ${started} is null`;
  return throughFence(db, tables, batch, { set }, options);
};
