// Schedules the polls of `watch`, and lets all the watchers of one `db` share each statement. A job
// that has just changed is read again soon. A quiet job is read again after a quarter of the time
// for which it has been quiet.

import { retryPause } from "../../db/deadline.js";
import { type Handle, isTransaction } from "../../db/handle.js";
import { isOutage } from "../../db/query-error.js";
import type { Cutoff } from "../../db/transactions/cutoff.js";
import { eachHas } from "../../each-has.js";
import type { Tables } from "../../schema/tables.js";
import { type Question, readWatched, type Seen } from "./read.js";

/** The shortest and the longest pause between two reads of a job, in milliseconds. */
const MIN_PAUSE = 15;
const MAX_PAUSE = 250;
/** How many jobs one statement reads. */
const BATCH = 1_000;

interface Request {
  question: Question;
  /** By `performance.now()`. */
  dueAt: number;
  resolve(seen: Seen | null): void;
  reject(error: unknown): void;
}

const readers = eachHas((tables: Tables) => eachHas((db: Handle) => new Reader(db, tables)));

/**
 * Watchers share a reader only if they use the same handle, because the handle decides their role
 * and settings.
 */
export function readerFor(db: Handle, tables: Tables): Reader {
  return readers(tables)(db);
}

/** Polls for the watchers that await their next event. While there are none, it keeps no timer. */
export class Reader {
  readonly #db: Handle;
  readonly #tables: Tables;
  readonly #requests = new Set<Request>();
  #timer: ReturnType<typeof setTimeout> | undefined;
  #timerAt = Number.POSITIVE_INFINITY;
  #busy = false;
  #notBefore = 0;
  #outages = 0;

  constructor(db: Handle, tables: Tables) {
    this.#db = db;
    this.#tables = tables;
  }

  /**
   * Reads one job in the next poll that is due. `quietFor` is the milliseconds since this watcher's
   * last event. During a database outage, the read keeps retrying.
   */
  read(question: Question, quietFor: number, over: Cutoff): Promise<Seen | null> {
    over.throwIfAborted();
    return new Promise((resolve, reject) => {
      const undo = over.onAbort((reason) => {
        this.#requests.delete(request);
        if (this.#requests.size === 0) this.#wakeAt(Number.POSITIVE_INFINITY);
        reject(reason);
      });
      const request: Request = {
        question,
        dueAt: performance.now() + Math.min(quietFor / 4, MAX_PAUSE),
        resolve(seen) {
          undo();
          resolve(seen);
        },
        reject(error) {
          undo();
          reject(error);
        },
      };
      this.#requests.add(request);
      if (!this.#busy && Math.max(request.dueAt, this.#notBefore) < this.#timerAt)
        this.#wakeAt(request.dueAt);
    });
  }

  #wakeAt(time: number): void {
    clearTimeout(this.#timer);
    this.#timerAt = Math.max(time, this.#notBefore);
    if (time < Number.POSITIVE_INFINITY)
      this.#timer = setTimeout(
        () => void this.#readDue(),
        Math.max(this.#timerAt - performance.now(), 0),
      );
  }

  async #readDue(): Promise<void> {
    const now = performance.now();
    this.#busy = true;
    this.#timerAt = Number.POSITIVE_INFINITY;
    this.#notBefore = now + MIN_PAUSE;
    // Requests that are nearly due are read too, so that quiet watchers come to share their polls.
    const due = [...this.#requests].filter(({ dueAt }) => dueAt <= now + MAX_PAUSE / 2);
    while (due.length > 0) await this.#read(due.splice(0, BATCH));
    this.#busy = false;

    let next = Number.POSITIVE_INFINITY;
    for (const { dueAt } of this.#requests) next = Math.min(next, dueAt);
    this.#wakeAt(next);
  }

  async #read(batch: Request[]): Promise<void> {
    try {
      const seen = await readWatched(
        this.#db,
        this.#tables,
        batch.map(({ question }) => question),
      );
      this.#outages = 0;
      for (const [place, request] of batch.entries())
        if (this.#requests.delete(request)) request.resolve(seen[place] ?? null);
    } catch (error) {
      // A transaction does not survive an outage, so there is no point in retrying on it.
      if (isOutage(error) && !isTransaction(this.#db))
        this.#notBefore = performance.now() + retryPause(++this.#outages, 1_000);
      else for (const request of batch) if (this.#requests.delete(request)) request.reject(error);
    }
  }
}
