// A call's children are inserted in the transaction that stores its wait, so there are all of them or
// none, once. The job's row is locked last, and only for a moment, however many they are.
//
// Small calls of one name's jobs share a transaction, which runs such jobs 1.5 times as fast. If that
// fails or is slow, each call goes by itself, so that none suffers for another.
//
// A child's foreign key can wait for a row that the app has locked. Meanwhile the transaction would keep
// a connection and the other children's linked rows from the app, so it gives way and tries again.

import { sql } from "drizzle-orm";
import { insert } from "../../core/insert.js";
import type { LinkedColumns } from "../../core/link.js";
import type { Insertion } from "../../core/seams.js";
import { Cutoff } from "../../db/cutoff.js";
import { noAnswer, retryPause, sleep } from "../../db/deadline.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { isLockTimeout } from "../../db/query-error.js";
import { eachHas } from "../../each-has.js";
import type { Enqueued } from "../../types/queue.js";
import { jobTransaction } from "../../worker/job-transaction.js";
import type { FencedWrite, Running } from "../../worker/seams.js";
import { idsOf, toRuns } from "./children.js";
import type { Journal, Opening } from "./journal.js";
import { writeNotes } from "./notes.js";
import { inLine } from "./shared.js";

/** The most characters in a call that shares, and in all the calls of one transaction. */
const SMALL = 10_000;
const SHARED = 200_000;
/** The milliseconds that a shared transaction gets, and that any waits for a locked row. */
const PATIENCE = 500;
const LOCK_PATIENCE = 100;

export interface NewChildren {
  journal: Journal;
  name: string;
  opening: Opening;
  insertion: Insertion;
  linked: LinkedColumns;
}

const together = inLine<NewChildren, Enqueued[] | undefined>({
  joining(first) {
    let characters = 0;
    return (call) => {
      if (call.insertion.spec !== first.insertion.spec || characters >= SHARED) return false;
      characters += sizeOf(call);
      return true;
    };
  },
  async run(calls) {
    const runs = [...new Set(calls.map(({ journal }) => journal.running))];
    const cutoff = new Cutoff();
    const timer = setTimeout(() => cutoff.abort(noAnswer(PATIENCE)), PATIENCE);
    const adding = add(calls, (fn, prepare) => jobTransaction(runs, cutoff, fn, prepare));
    return cutoff
      .race(adding)
      .catch(() => [])
      .finally(() => clearTimeout(timer));
  },
});

/** One run's calls take turns, since each needs a connection and then the job's row. */
const lastOf = eachHas((_run: Running): { call?: Promise<unknown> } => ({}));

export async function addChildren(call: NewChildren): Promise<Enqueued[]> {
  const { journal, name, opening } = call;
  const { running } = journal;
  if (sizeOf(call) <= SMALL && !running.host.database.embedded) {
    const added = await together(running, call);
    if (added) return added;
    // It may have committed all the same.
    journal.reread();
    const { wait } = await journal.recorded(name, opening.kind);
    if (wait) return idsOf(wait).map((id) => ({ id, duplicate: false }));
  }

  const last = lastOf(running);
  const alone = Promise.allSettled([last.call]).then(() => addAlone(call));
  last.call = alone;
  return alone;
}

function sizeOf({ insertion }: NewChildren): number {
  return insertion.jobs.reduce((sum, { payload }) => sum + payload.length + 100, 0);
}

/** The end of the run, as by its timeout, also ends the tries. */
async function addAlone(call: NewChildren): Promise<Enqueued[]> {
  const { running } = call.journal;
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

function add(calls: NewChildren[], transaction: Running["transaction"]): Promise<Enqueued[][]> {
  const { insertion } = calls[0] as NewChildren;
  const { tables, name } = insertion.spec;
  const jobs = calls.flatMap((call) => call.insertion.jobs);
  const linked = new Map(calls.flatMap((call) => [...call.linked]));
  const insertAll = async (db: Handle): Promise<unknown> => {
    await execute(db, sql.raw(`set local lock_timeout = ${LOCK_PATIENCE}`));
    return insert({ ...insertion, db, jobs }, linked);
  };

  return transaction(insertAll, (rows) => {
    const added = calls.map((call) => (rows as Enqueued[]).splice(0, call.insertion.jobs.length));
    const notes = calls.map((call, place) => {
      const ids = toRuns((added[place] as Enqueued[]).map(({ id }) => id));
      return call.journal.opened(call.name, { ...call.opening, ids });
    });
    const write: FencedWrite["write"] = async (db, callers, options) => {
      const theirs = notes.filter(({ job }) => callers.includes(job));
      const written = await writeNotes(db, tables, theirs, options);
      const passed = theirs.filter((_, place) => written.accepted[place]).map(({ job }) => job);
      return { ...written, accepted: callers.map((job) => passed.includes(job)), toClaim: [name] };
    };
    return { value: added, writes: [{ jobs: [...new Set(notes.map(({ job }) => job))], write }] };
  });
}
