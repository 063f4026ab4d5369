// What the owner of a lease can do with its job: complete it, fail it, release it or renew the lease. Each is one
// change through the fence, for a batch of any size. Workers, `job.complete` and manual claim loops all use these.

import { type SQL, sql } from "drizzle-orm";
import { sleep } from "../../db/deadline.js";
import { executeJson } from "../../db/execute.js";
import { type Handle, isTransaction } from "../../db/handle.js";
import { isLockTimeout } from "../../db/query-error.js";
import { builtOnce, type Given } from "../../db/sql/built-once.js";
import { LOCKED_RETRY, type OnLock } from "../../db/sql/locks.js";
import { andAlso, asciiJson, fromAsciiJson, plus } from "../../db/sql/params.js";
import type { AttemptOutcome, ErrorRecord } from "../../schema/types.js";
import { END_OF_RUN, fromFeatures, type TablesAndFeatures } from "../hooks.js";
import { markOn } from "../review/marks.js";
import type { LeasedJob } from "../types.js";
import {
  type Change,
  type FenceOptions,
  fencedChange,
  optionsOf,
  perJob,
  runFenced,
  throughFence,
  type Written,
} from "./fence.js";

export type Write<Item> = (
  db: Handle,
  tables: TablesAndFeatures,
  batch: readonly (LeasedJob & Item)[],
  options?: FenceOptions,
) => Promise<Written>;

export interface Completion {
  /** JSON, if the definition keeps a result. */
  result: string | undefined;
}

export const complete: Write<Completion> = (db, tables, batch, options) =>
  runFenced(db, completing({ tables, batch, options }), batch);

const completing = builtOnce<{
  tables: TablesAndFeatures;
  batch: readonly (LeasedJob & Completion)[];
  options: FenceOptions | undefined;
}>((tables, input) => {
  const batch = input.at("batch");
  return fencedChange(tables, batch, completion(tables, batch), optionsOf(input.at("options")));
});

export function completion(
  tables: TablesAndFeatures,
  batch: Given<readonly (LeasedJob & Completion)[]>,
  mark: SQL = markOn(tables, "complete"),
): Change {
  const conditions = fromFeatures(tables, (feature) => feature.mayComplete);
  return {
    where: sql.join([sql`true`, ...conditions], sql` and `),
    set: sql`status = 'completed',
      result = ${perJob(batch, ({ result }) => result)},
      finished_at = ${tables.now},
      to_review = ${mark},
      ${END_OF_RUN}`,
  };
}

/** An outcome that may put its job back in the queue. */
interface PutBack {
  /** What features should store along with the outcome. Their `onPutBack` reads it. */
  note?: Record<string, unknown>;
}

/** The features' part of the SET clause for such outcomes. */
function fromNotes(tables: TablesAndFeatures, batch: readonly (LeasedJob & PutBack)[]): SQL {
  const notes = perJob(batch, ({ note }) => JSON.stringify(note));
  return andAlso(fromFeatures(tables, (feature) => feature.onPutBack?.(notes)));
}

export interface Failure extends PutBack {
  /** `lost` is a fault that was not the handler's. It is recorded, but does not count against `maxAttempts`. */
  how: AttemptOutcome;
  error: ErrorRecord;
  /** Milliseconds until the next attempt, or null to fail for good. */
  retryIn: number | null;
}

export const fail: Write<Failure> = async (db, tables, batch, options) => {
  const write = (change: Change): Promise<Written> =>
    throughFence(db, tables, batch, change, options);
  const withoutWaiting = failure(db, tables, batch, "skip");
  if (options?.onLock !== "wait" || !withoutWaiting.insertsJobs) return write(withoutWaiting);
  if (await isInTransaction(db)) return write(failure(db, tables, batch, "wait"));

  // A final failure may insert an `onFailed` job, whose foreign key can wait for a row that the app has locked.
  // Waiting while holding the job's row could deadlock, so the statement soon times out, and is tried again.
  for (;;) {
    try {
      return await write(withoutWaiting);
    } catch (error) {
      if (!isLockTimeout(error)) throw error;
    }
    await sleep(LOCKED_RETRY);
  }
};

function failure(
  db: Handle,
  tables: TablesAndFeatures,
  batch: readonly (LeasedJob & Failure)[],
  onLockedLink: OnLock,
): Change & { insertsJobs: boolean } {
  const { jobAttempts, now } = tables;
  const delay = sql`${perJob(batch, ({ retryIn }) => retryIn?.toString())}::float8`;
  const how = sql`(${perJob(batch, ({ how }) => `"${how}"`)} #>> '{}')`;
  const error = perJob(batch, ({ error }) => JSON.stringify(asciiJson(error)));
  const forGood = batch.some(({ retryIn }) => retryIn === null);
  const { ctes, pending } = afterFailures(db, tables, sql`changed`, forGood, onLockedLink);
  return {
    set: sql`${retryOrGiveUp(tables, sql`${delay} is null`)},
      failures = job.failures + (${how} <> 'lost')::int,
      run_at = coalesce(${plus(now, delay)}, job.run_at)
      ${fromNotes(tables, batch)}`,
    after: [
      sql`recorded as (
        insert into ${jobAttempts} (job_id, attempt, outcome, error, started_at, finished_at)
        select id, attempt, ${how}, ${fromAsciiJson(sql`(${error} #>> '{}')`)}, locked_at, ${now}
        from changed as job
      )`,
      ...ctes,
    ],
    nowPending: pending,
    insertsJobs: ctes.length > 0,
  };
}

/**
 * True in a Drizzle transaction, and after a BEGIN that the app ran by hand, which shows in `now()` standing
 * still. Statements there must not set a lock timeout: it would last until the transaction ends, and abort it if
 * it fired.
 */
export async function isInTransaction(db: Handle): Promise<boolean> {
  const begun = (): Promise<string> => executeJson(db, sql`select to_json(now())::text as json`);
  if (isTransaction(db)) return true;
  const first = await begun();
  return first === (await begun());
}

/** For the SET clause that ends a failed attempt, be it here or in a recovery. */
export function retryOrGiveUp(tables: TablesAndFeatures, forGood: SQL): SQL {
  return sql`
    status = case when ${forGood} then 'failed' else 'pending' end,
    finished_at = case when ${forGood} then ${tables.now} end,
    to_review = case when ${forGood} then ${markOn(tables, "giveUp")} else ${markOn(tables, "backOff")} end,
    ${END_OF_RUN}`;
}

/**
 * Gives the CTEs that follow up the failed attempts in the CTE `ended`, and a FROM clause for the names of the
 * jobs that are pending afterwards. With "skip", a statement outside a transaction soon fails if it has to wait
 * for a row that the app has locked.
 */
export function afterFailures(
  db: Handle,
  tables: TablesAndFeatures,
  ended: SQL,
  someForGood: boolean,
  onLock: OnLock,
): { ctes: SQL[]; pending: SQL } {
  const failed = sql`select id from ${ended} where status = 'failed'`;
  const retried = sql`${ended} where status = 'pending'`;
  const followUps = someForGood
    ? fromFeatures(tables, (feature) => feature.afterFailure?.(db, tables, failed, onLock))
    : [];
  if (followUps.length === 0) return { ctes: [], pending: retried };
  const cteAt = (place: number): SQL => sql.raw(`followed_${place}`);
  const names = [retried, ...followUps.map((_, place) => cteAt(place))].map(
    (rows) => sql`select name from ${rows}`,
  );
  return {
    ctes: followUps.map((statement, place) => sql`${cteAt(place)} as (${statement})`),
    pending: sql`(${sql.join(names, sql` union all `)}) as pending`,
  };
}

export interface Release extends PutBack {
  /** Milliseconds to snooze, or null to put the job back in its old place in the queue. */
  snooze: number | null;
}

/** Makes jobs pending again, as if they had not been claimed. */
export const release: Write<Release> = (db, tables, batch, options) => {
  const delay = perJob(batch, ({ snooze }) => snooze?.toString());
  const set = sql`${UNCLAIMED},
    run_at = coalesce(${plus(tables.now, delay)}, job.run_at)
    ${fromNotes(tables, batch)}`;
  return throughFence(db, tables, batch, { set, nowPending: sql`changed` }, options);
};

/** For the SET clause that ends a run which counts as no attempt. */
export const UNCLAIMED: SQL = sql`status = 'pending', attempt = job.attempt - 1, ${END_OF_RUN}`;

export interface Renewal {
  /** Milliseconds from now. */
  lease: number;
  /** True if the handler has started. That clears `claimed_ahead`, so that a recovery records a lost attempt. */
  started: boolean;
}

export const renew: Write<Renewal> = (db, tables, batch, options) => {
  const length = perJob(batch, ({ lease }) => String(lease));
  const started = perJob(batch, ({ started }) => (started ? "true" : undefined));
  const set = sql`locked_until = ${plus(tables.now, length)},
    claimed_ahead = job.claimed_ahead and ${started} is null`;
  return throughFence(db, tables, batch, { set }, options);
};
