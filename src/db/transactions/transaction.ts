import { JobsError } from "../../errors.js";
import { noAnswer, sleep } from "../deadline.js";
import type { Checkout, Driver } from "../drivers/driver.js";
import { type Handle, type Internals, onClient } from "../handle.js";
import { DEADLOCK, databaseError, isOutage, sqlState } from "../query-error.js";
import { Cutoff } from "./cutoff.js";
import type { LastWrite } from "./last-write.js";
import { seal, type Transactional, unlessEnded } from "./seal.js";
import { TransactionWatch, type WatchOptions } from "./transaction-watch.js";

const FIRST_RETRY = 50;
const MAX_RETRY = 1_000;
const READ_COMMITTED = { isolationLevel: "read committed" };
/** Made once, since every transaction ends and an error is costly to make. */
const ENDED = new JobsError("ALREADY_SETTLED", "This job's transaction has ended.");

export interface TransactionOptions extends WatchOptions {
  /** Rolls the transaction back at once, even if `fn` never returns. */
  cutoff: Cutoff;
  /** How long to wait for the transaction to begin before starting over, in milliseconds. */
  deadline: number;
}

/** `commitWith` is given on the drivers that can send a write together with the COMMIT. */
export type Body<T> = (tx: Handle, commitWith: LastWrite | undefined) => Promise<T>;

/**
 * A transaction's value, or its error and what is to blame. `lock` means that it was rolled back to end
 * a deadlock.
 */
export type Ending<T> =
  { value: T } | { error: unknown; blame: "callback" | "connection" | "lock" };

/**
 * Runs `fn` once, in a transaction of the app's `db`. It is READ COMMITTED whatever the default,
 * because above that the job's own lease renewal would fail it.
 *
 * Until `fn` has started, a fault costs only time, so it tries again: the handler's work so far
 * need not be repeated because a pooled connection was dead or Postgres was restarting.
 */
export async function transaction<T>(
  db: Internals,
  driver: Driver,
  options: TransactionOptions,
  fn: Body<T>,
): Promise<Ending<T>> {
  let { deadline } = options;
  let paused = 0;
  for (;;) {
    const cutoff = new Cutoff();
    options.cutoff.throwIfAborted();
    const unlink = options.cutoff.onAbort((reason) => cutoff.abort(reason));
    // The cause may be a busy pool and no fault at all, so the next try waits longer.
    const timer = setTimeout(() => {
      cutoff.abort(noAnswer(deadline));
      deadline *= 2;
    }, deadline);

    let started = false;
    const ending = await tryTransaction(db, driver, options, cutoff, (tx, commitWith) => {
      started = true;
      clearTimeout(timer);
      return fn(tx, commitWith);
    });
    clearTimeout(timer);
    unlink();
    if (started || "value" in ending) return ending;
    const passing = ending.error instanceof JobsError && ending.error.code === "DATABASE_ERROR";
    if (!passing) return ending;
    if (paused >= options.idleLimit) return { ...ending, blame: "connection" };

    const pause = Math.min(paused + FIRST_RETRY, MAX_RETRY);
    await sleep(pause);
    paused += pause;
  }
}

async function tryTransaction<T>(
  db: Internals,
  driver: Driver,
  options: WatchOptions,
  cutoff: Cutoff,
  fn: Body<T>,
): Promise<Ending<T>> {
  let checkout: Checkout | undefined;
  try {
    checkout = driver.checkout && (await checkOut(driver.checkout(), cutoff));
  } catch (error) {
    return { error, blame: "connection" };
  }
  const watch = new TransactionWatch(driver, options, () => {
    const message = "The connection of job.complete() went silent, and its transaction has ended.";
    cutoff.abort(new JobsError("DATABASE_ERROR", message));
  });

  const combined = driver.combining?.(checkout?.client, watch.opening);
  const client = (combined ?? checkout)?.client;
  const target = (client ? onClient(db, client) : db) as unknown as Transactional;

  const ended = new Cutoff();
  const end = (): void => {
    watch.stopPinging();
    ended.abort(ENDED);
  };

  const commitWith: LastWrite = (write) => {
    ended.throwIfAborted();
    cutoff.throwIfAborted();
    watch.stopPinging();
    // A handle that has a `rollback` counts as a transaction, in which `execute` does not send a failed
    // statement again.
    const last = Object.assign(onClient(db, combined?.committing), { rollback: true });
    return write(last).catch((error) => (combined?.isOpen ? undefined : Promise.reject(error)));
  };

  // The callback's error is kept here, because a driver whose ROLLBACK fails throws that failure
  // instead.
  let failure: { error: unknown; cut?: boolean } | undefined;
  const body = async (tx: Handle): Promise<T> => {
    seal(tx, db, ended);
    try {
      if (!driver.embedded) watch.start(tx, combined?.opened ?? (await watch.open(tx)));
      ended.throwIfAborted();
      cutoff.throwIfAborted();
      return await cutoff.race(fn(tx, combined?.committing ? commitWith : undefined));
    } catch (error) {
      failure = { error };
      // Drizzle 1.0 hides a failed ROLLBACK, so a ping has to show whether the connection is cut. The
      // wait before it lets a driver that has noticed the cut end the transaction first.
      await new Promise(setImmediate);
      if (!sqlState(error) && !cutoff.aborted) failure.cut = await watch.isCut();
      throw error;
    }
  };

  // On postgres.js the opening statements set the isolation level.
  const config = driver.sendsInTwoSteps ? undefined : READ_COMMITTED;
  let healthy = false;
  try {
    const running = target.transaction((tx) => unlessEnded(body(tx), ended).finally(end), config);
    // postgres.js rejects as soon as the connection closes, while the callback still runs.
    running.catch(end);
    const value = await cutoff.race(running);
    healthy = true;
    return { value };
  } catch (thrown) {
    const rolledBack = !cutoff.aborted && failure?.error === thrown;
    const error = failure
      ? failure.error
      : cutoff.aborted
        ? cutoff.reason
        : beginOrCommitError(thrown);
    const cut = (failure && (failure.cut || !rolledBack)) || isOutage(error);
    healthy = rolledBack && !cut;
    if (cut) return { error, blame: "connection" };
    return {
      error,
      blame: watch.isCancelled || sqlState(error) === DEADLOCK ? "lock" : "callback",
    };
  } finally {
    watch.stop();
    checkout?.release({ destroy: !healthy });
  }
}

async function checkOut(checkout: Promise<Checkout>, cutoff: Cutoff): Promise<Checkout> {
  try {
    return await cutoff.race(checkout);
  } catch (error) {
    checkout.then(({ release }) => release({ destroy: false })).catch(() => {});
    throw cutoff.aborted ? cutoff.reason : databaseError(error);
  }
}

function beginOrCommitError(error: unknown): JobsError {
  // Drizzle's HTTP drivers throw a plain Error, in words of their own.
  if (
    error instanceof Error &&
    /^(No (interactive )?transactions support|Transactions are not)/.test(error.message)
  ) {
    return new JobsError(
      "UNSUPPORTED",
      "job.complete(), job.call(), job.callMany() and a step's transaction need a driver with " +
        "transactions, and this one has none. Give the worker a `db` on pg or postgres.js. " +
        "Return from the handler instead, if job.complete() is all that it needs them for.",
    );
  }
  return databaseError(error);
}
