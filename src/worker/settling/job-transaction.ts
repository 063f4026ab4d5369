// The transaction of `job.complete`, `batch.complete` and a step that asks for one: the handler's
// callback, and then a write through the fence for each job, which commit together or not at all.
//
// If this transaction waited for the job's row while holding rows that the callback wrote, it could
// deadlock with the app, and Postgres might kill either side. So the fence never waits for the lock. If
// the row stays locked, or db/transactions/deadlock-watch.ts finds some other deadlock, the transaction
// rolls back so that the app can go on. The price is that the callback then runs again.

import { sql } from "drizzle-orm";
import { afterCancelOf } from "../../core/hooks.js";
import { type FenceOptions, inspect, type LeaseState } from "../../core/settle/fence.js";
import { leaseLost } from "../../core/settle/outcomes.js";
import type { Consequences } from "../../core/types.js";
import { sleep } from "../../db/deadline.js";
import type { Handle } from "../../db/handle.js";
import { IN_FAILED_TRANSACTION, sqlState } from "../../db/query-error.js";
import type { Cutoff } from "../../db/transactions/cutoff.js";
import type { LastWrite } from "../../db/transactions/last-write.js";
import type { Ending } from "../../db/transactions/transaction.js";
import { JobsError } from "../../errors.js";
import { eventOf, type HeldJob } from "../held-job.js";
import type { FencedWrite, Host, PrepareWrites } from "../hooks.js";
import type { TransactionalRun } from "../running/run-controls.js";

/**
 * The milliseconds between tries for the job's row. The worker's own writes lock it for less than their
 * sum.
 */
const PAUSES = [1, 2, 4, 8, 16, 16];

class RowLocked extends Error {
  override message = "Another transaction kept the job's row locked.";
}

const MUST_PASS: FenceOptions = { mustPass: true };

/**
 * Aborting `cutoff` rolls the transaction back. This function aborts it too, when it finds a lease gone.
 * `isNested` says that the caller is inside a step, whose own transaction may be waiting for this one.
 */
export async function jobTransaction<T>(
  runs: TransactionalRun[],
  cutoff: Cutoff,
  fn: (tx: Handle) => unknown,
  prepare: PrepareWrites<T>,
  isNested = false,
): Promise<T> {
  const first = runs[0] as TransactionalRun;
  const { host } = first;
  const { embedded } = host.database;
  const isInsideAnother = isNested && first.openCallbacks > 0;
  const callback = async (tx: Handle): Promise<unknown> => {
    first.openCallbacks++;
    if (embedded) for (const run of runs) run.exclusiveTx = tx;
    try {
      return await fn(tx);
    } finally {
      first.openCallbacks--;
      if (embedded) for (const run of runs) run.exclusiveTx = undefined;
    }
  };
  const jobs = runs.map((run) => run.job);

  for (;;) {
    for (const run of runs) run.databaseFault = undefined;
    const run = (): Promise<Ending<T>> => tryOnce(host, jobs, cutoff, callback, prepare);
    // A nested transaction does not queue for a share of the pool, since the outer one holds a share and
    // is waiting for it.
    const ending = await (isInsideAnother ? run() : host.database.share.withRoom(cutoff, run));
    if ("value" in ending) return ending.value;
    const { error, blame } = ending;
    if (blame !== "callback") for (const run of runs) run.databaseFault = { error };
    if (blame !== "lock") {
      if (error instanceof JobsError && error.code === "LEASE_LOST") cutoff.abort(error);
      throw error;
    }
    await Promise.all(runs.map((run) => run.confirmLease()));
  }
}

/**
 * Runs the transaction once. If the blame is `lock`, it has rolled back for the app's sake, and should
 * run again.
 */
async function tryOnce<T>(
  host: Host,
  jobs: HeldJob[],
  cutoff: Cutoff,
  fn: (tx: Handle) => unknown,
  prepare: PrepareWrites<T>,
): Promise<Ending<T>> {
  const { database, tables } = host;
  const consequences: Partial<Consequences>[] = [];

  const ending = await database.transaction(
    cutoff,
    (jobs[0] as HeldJob).lease,
    async (tx, commitWith) => {
      // An embedded database has no second connection, but nobody else can change it meanwhile either.
      const atStart = database.embedded && (await inspect(tx, tables, jobs));
      const outside = async (some: HeldJob[]): Promise<LeaseState[]> =>
        atStart
          ? some.map((job) => atStart[jobs.indexOf(job)] as LeaseState)
          : database.onDedicatedConnection((db) => inspect(db, tables, some));

      const { value, writes } = await prepare(await fn(tx));
      try {
        const committed = await passAndCommit(writes, commitWith);
        if (committed) consequences.push(committed);
        else
          for (const write of writes)
            consequences.push(...(await passFence(host, tx, write, outside)));
      } catch (error) {
        explainSwallowed(error);
      }
      return value;
    },
  );

  if ("error" in ending) {
    return ending.error instanceof RowLocked ? { ...ending, blame: "lock" } : ending;
  }
  for (const news of consequences) host.actOn(news);
  return ending;
}

/** The usual case: the one write travels with the COMMIT. Undefined means that `passFence` has to take over. */
function passAndCommit(
  writes: FencedWrite[],
  commitWith: LastWrite | undefined,
): Promise<Consequences | undefined> | undefined {
  const [only] = writes;
  if (writes.length > 1 || !only?.isOneStatement) return undefined;
  return commitWith?.((db) => only.write(db, only.jobs, MUST_PASS));
}

/**
 * Makes the write, and finds out why if it misses a job. A locked row is tried again for a moment, and a
 * lost lease throws.
 */
async function passFence(
  { tables }: Host,
  tx: Handle,
  fenced: FencedWrite,
  statesOutside: (jobs: HeldJob[]) => Promise<LeaseState[]>,
): Promise<Consequences[]> {
  const consequences: Consequences[] = [];
  let left = fenced.jobs;
  for (const pause of PAUSES) {
    const written = await fenced.write(tx, left, {});
    consequences.push(written);
    left = left.filter((_, place) => !written.accepted[place]);
    if (left.length === 0) return consequences;

    const states = await inspect(tx, tables, left);
    const having = (...wanted: LeaseState[]): HeldJob[] =>
      left.filter((_, place) => wanted.includes(states[place] as LeaseState));
    // The callback may have ended a job itself, as by deleting an order whose jobs go with it. Then
    // others still see the job as it was, and this transaction's lock keeps it so.
    const ended = having("cancelled", "deleted");
    const outside = ended.length > 0 ? await statesOutside(ended) : [];
    const [lost] = [
      ...having("lost", "pending", "waiting", "completed", "failed"),
      ...ended.filter((_, place) => outside[place] !== "processing"),
    ];
    if (lost) throw leaseLost(eventOf(lost));

    const cancelled = having("cancelled");
    const orWhen = sql`job.status = 'cancelled'`;
    if (cancelled.length > 0) {
      consequences.push(await fenced.write(tx, cancelled, { orWhen }));
      const ids = cancelled.map(({ id }) => id);
      await afterCancelOf(tables).withdraw(tx, tables, ids);
    }
    left = having("processing");
    if (left.length === 0) return consequences;
    await sleep(pause);
  }
  throw new RowLocked();
}

function explainSwallowed(error: unknown): never {
  if (sqlState(error) !== IN_FAILED_TRANSACTION) throw error;
  throw new JobsError(
    "DATABASE_ERROR",
    "A query in the job's transaction failed and its error was caught, so Postgres rolled " +
      "everything back. Let the error through, or wrap that query in tx.transaction().",
    { cause: (error as JobsError).cause },
  );
}
