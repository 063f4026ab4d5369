// Inserts a call's children. That happens in the transaction that stores the call, so either all the children exist
// or none does, and no replay adds them twice. The job's row is locked last, and only for a moment, however many
// children there are.
//
// Small calls from jobs of one name share a transaction, which runs such jobs 1.5 times as fast. If that
// transaction fails or is slow, each call tries again by itself, so that none suffers for another.
//
// A child's foreign key can wait for a row that the app has locked. Meanwhile the transaction would keep a
// connection and the other children's linked rows from the app, so it soon rolls back and tries again.

import { type SQL, sql } from "drizzle-orm";
import { insert } from "../../../core/enqueue/insert.js";
import type { LinkedColumns } from "../../../core/enqueue/link.js";
import type { Insertion } from "../../../core/hooks.js";
import type { Clauses } from "../../../core/types.js";
import { retryPause, sleep, withDeadline } from "../../../db/deadline.js";
import { execute } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { isLockTimeout, isOutage } from "../../../db/query-error.js";
import { LOCKED_RETRY, waitingAtMost } from "../../../db/sql/locks.js";
import { Cutoff } from "../../../db/transactions/cutoff.js";
import { eachHas } from "../../../each-has.js";
import type { Enqueued } from "../../../types/enqueue.js";
import type { FencedWrite } from "../../../worker/hooks.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import { jobTransaction } from "../../../worker/settling/job-transaction.js";
import type { Call } from "../engine/call.js";
import type { Entry } from "../engine/log.js";
import type { Workflow } from "../engine/workflow.js";
import { batched } from "../storage/batching.js";
import { readDetails, writeLogs } from "../storage/log-table.js";
import { holdersAbove, refuseCircle } from "./circles.js";
import { idsOf, toRuns } from "./read.js";

/** The most characters of payloads in a call that shares a transaction, and in all the calls of that transaction. */
const SMALL = 10_000;
const SHARED = 200_000;
/** In milliseconds: how long a shared transaction may take, and how long any transaction waits for a locked row. */
const PATIENCE = 500;
const LOCK_PATIENCE = 100;

const LIMIT_LOCK_WAITS: SQL = waitingAtMost(LOCK_PATIENCE);

/** The clauses for inserting children. Their condition sets the lock timeout for the rest of the transaction. */
export const IMPATIENT: Clauses = { ctes: [], conditions: [() => LIMIT_LOCK_WAITS] };

export interface NewChildren {
  workflow: Workflow;
  call: Call;
  insertion: Insertion;
  linked: LinkedColumns;
  /** Runs first in the transaction. */
  check?(tx: Handle): Promise<void>;
}

/** Each call gets a function that waits for its children. That gives undefined if the call has to try again alone. */
const together = batched<NewChildren, () => Promise<Enqueued[] | undefined>>({
  joining(first) {
    let characters = 0;
    return (call) => {
      if (call.insertion.spec !== first.insertion.spec || characters >= SHARED) return false;
      characters += sizeOf(call);
      return true;
    };
  },
  async run(calls) {
    const runs = [...new Set(calls.map(({ workflow }) => workflow.running))];
    const cutoff = new Cutoff();
    // A COMMIT that travels with the last write may arrive whatever the worker does, and no row lock shows that it is
    // on its way. So while one is in doubt, the calls cannot try again by themselves. They wait for its answer, and an
    // outage ends their runs, and with those their leases.
    let isInDoubt = false;
    let timedOut: unknown;
    const setInDoubt = (value: boolean): void => {
      isInDoubt = value;
      if (timedOut && !isInDoubt) cutoff.abort(timedOut);
    };
    const transaction: WorkflowRun["transaction"] = (fn, prepare) =>
      jobTransaction(runs, cutoff, fn, prepare);
    const adding = cutoff
      .race(add(calls, transaction, setInDoubt))
      .catch((error) => (isInDoubt && isOutage(error) ? Promise.reject(error) : []));
    await withDeadline(adding, PATIENCE).catch((error) => {
      timedOut = error;
      if (!isInDoubt) cutoff.abort(error);
    });
    return calls.map((_, place) => async () => (await adding)[place]);
  },
});

/** One run's calls take turns, since each needs a connection and then the job's row. */
const lastOf = eachHas((_run: WorkflowRun): { call?: Promise<unknown> } => ({}));

export async function addChildren(children: NewChildren): Promise<Enqueued[]> {
  const added = await addOnce({ ...children, ...(await circleCheck(children)) });
  children.call.entry.details.ids = toRuns(added.map(({ id }) => id));
  return added;
}

async function circleCheck({
  workflow,
  call,
  insertion,
}: NewChildren): Promise<Pick<NewChildren, "check">> {
  const { running } = workflow;
  const keys = [...new Set(insertion.jobs.flatMap(({ row }) => (row.fifo_key as string) ?? []))];
  const holders = keys.length > 0 ? await running.read((db) => holdersAbove(db, running)) : [];
  if (holders.length === 0) return {};
  return {
    async check(tx) {
      await execute(tx, sql`select ${LIMIT_LOCK_WAITS} as limited`);
      await refuseCircle(tx, running.host.tables, call.entry.kind, holders, keys);
    },
  };
}

async function addOnce(children: NewChildren): Promise<Enqueued[]> {
  const { running } = children.workflow;
  if (sizeOf(children) <= SMALL && !running.host.database.embedded && !children.check) {
    const shared = await together(running, children);
    // On a driver that sends the COMMIT by itself, a transaction that timed out may have committed all the same. It
    // holds the job's row until then, so a read of the stored call can tell.
    const added = (await shared()) ?? (await storedChildren(children));
    if (added.length > 0) return added;
  }

  const last = lastOf(running);
  const alone = Promise.allSettled([last.call]).then(() => addAlone(children));
  last.call = alone;
  return alone;
}

async function storedChildren({ workflow, call }: NewChildren): Promise<Enqueued[]> {
  const { running } = workflow;
  for (;;) {
    const details = await running.read((db) =>
      readDetails(db, running.host.tables, running.job.id, call.entry),
    );
    if (details) return idsOf(details).map((id) => ({ id, duplicate: false }));
    await sleep(LOCKED_RETRY);
    running.signal.throwIfAborted();
  }
}

function sizeOf({ insertion }: NewChildren): number {
  return insertion.jobs.reduce((sum, { payload }) => sum + payload.length + 100, 0);
}

/** The end of the run, as by its timeout, also ends the tries. */
async function addAlone(call: NewChildren): Promise<Enqueued[]> {
  const { running } = call.workflow;
  for (let tries = 1; ; tries++) {
    try {
      const [added] = await add([call], (fn, prepare) => running.transaction(fn, prepare));
      return added as Enqueued[];
    } catch (error) {
      if (!isLockTimeout(error)) throw error;
    }
    // Each try leaves its rows behind for vacuum, so a large call comes less often.
    await sleep(retryPause(tries, 2_000) + call.insertion.jobs.length / 10);
  }
}

function add(
  calls: NewChildren[],
  transaction: WorkflowRun["transaction"],
  setInDoubt?: (isInDoubt: boolean) => void,
): Promise<Enqueued[][]> {
  const { insertion } = calls[0] as NewChildren;
  const { tables, name } = insertion.spec;
  const jobs = calls.flatMap((call) => call.insertion.jobs);
  const linked = new Map(calls.flatMap((call) => [...call.linked]));
  const insertAll = async (db: Handle): Promise<unknown> => {
    for (const { check } of calls) await check?.(db);
    return insert({ ...insertion, db, jobs }, linked);
  };

  return transaction(insertAll, (rows) => {
    const added = calls.map((call) => (rows as Enqueued[]).splice(0, call.insertion.jobs.length));
    const writes = calls.map(({ workflow, call: { entry } }, place) => {
      const ids = (added[place] as Enqueued[]).map(({ id }) => id);
      entry.revision++;
      const details = { ...entry.details, ids: toRuns(ids) };
      // The last child is the likeliest to finish last.
      const stored: Entry = { ...entry, details, watchedChild: ids.at(-1) };
      return workflow.writer.writeFor(stored);
    });
    const write: FencedWrite["write"] = async (db, callers, options) => {
      setInDoubt?.(options.mustPass === true);
      const theirs = writes.filter(({ job }) => callers.includes(job));
      const written = await writeLogs(db, tables, theirs, options).catch((error) => {
        if (!isOutage(error)) setInDoubt?.(false);
        throw error;
      });
      const passed = theirs.filter((_, place) => written.accepted[place]).map(({ job }) => job);
      return { ...written, accepted: callers.map((job) => passed.includes(job)), toClaim: [name] };
    };
    const callers = [...new Set(writes.map(({ job }) => job))];
    return { value: added, writes: [{ jobs: callers, write, isOneStatement: true }] };
  });
}
