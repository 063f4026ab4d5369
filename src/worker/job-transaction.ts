// The transaction of `job.complete`, and of a step that asks for one: the handler's callback, and
// then a write through the fence, which commit together or not at all.
//
// The app comes first. If this transaction waited for the job's row while holding rows that the
// callback wrote, it could deadlock with the app, and Postgres might kill either side. So the fence
// only tries the lock. If that fails, or db/deadlock-watch.ts finds some other deadlock, the
// transaction gives way: it rolls back, and the caller runs the callback again.
import { sql } from "drizzle-orm";
import { inspect, type LeaseState, type Written } from "../core/fence.js";
import { leaseLost } from "../core/outcomes.js";
import { sleep } from "../db/deadline.js";
import type { Handle } from "../db/handle.js";
import { IN_FAILED_TRANSACTION, sqlState } from "../db/query-error.js";
import type { Ending } from "../db/transaction.js";
import { JobsError } from "../errors.js";
import { eventOf, type HeldJob } from "./held-job.js";
import type { FencedWrite, Host, PrepareWrite } from "./seams.js";

/** The pauses between tries for the job's row. The worker's own writes lock it for less than this. */
const PAUSES = [1, 2, 4, 8, 16, 16];

class RowLocked extends Error {
  override message = "Another transaction kept the job's row locked.";
}

/** One try. If the blame is `deadlock`, it gave way. */
export async function tryJobTransaction<T>(
  host: Host,
  job: HeldJob,
  signal: AbortSignal,
  fn: (tx: Handle) => unknown,
  prepare: PrepareWrite<T>,
): Promise<Ending<T>> {
  const { database, tables } = host;
  const stateOn = async (db: Handle): Promise<LeaseState> =>
    (await inspect(db, tables, [job]))[0] as LeaseState;

  let written: Written | undefined;
  const ending = await database.transaction(signal, job.lease, async (tx) => {
    // An embedded database has no second connection, but nobody else can change it meanwhile either.
    const atStart = database.embedded && (await stateOn(tx));
    const outside = async (): Promise<LeaseState> => atStart || database.onOwnConnection(stateOn);
    const { value, write } = await prepare(await fn(tx));
    written = await passFence(job, tx, write, () => stateOn(tx), outside).catch(explainSwallowed);
    return value;
  });

  if ("error" in ending) {
    return ending.error instanceof RowLocked ? { ...ending, blame: "lock" } : ending;
  }
  if (written) host.follow(written);
  return ending;
}

async function passFence(
  job: HeldJob,
  tx: Handle,
  write: FencedWrite<unknown>["write"],
  stateInside: () => Promise<LeaseState>,
  stateOutside: () => Promise<LeaseState>,
): Promise<Written | undefined> {
  for (const pause of PAUSES) {
    const written = await write(tx, {});
    if (written.accepted[0]) return written;

    const state = await stateInside();
    if (state === "processing") {
      await sleep(pause);
      continue;
    }
    // The callback may have done this itself, as by deleting an order whose jobs go with it. Then
    // others still see the job as it was, and this transaction's lock keeps it so.
    const ended = state === "cancelled" || state === "deleted";
    if (!ended || (await stateOutside()) !== "processing") throw leaseLost(eventOf(job));
    return state === "deleted" ? undefined : write(tx, { orWhen: sql`job.status = 'cancelled'` });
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
