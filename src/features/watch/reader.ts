import { retryPause } from "../../db/deadline.js";
import { type Handle, isTransaction } from "../../db/handle.js";
import { isOutage } from "../../db/query-error.js";
import type { Cutoff } from "../../db/transactions/cutoff.js";
import { eachHas } from "../../each-has.js";
import type { Tables } from "../../schema/tables.js";
import { type Question, readWatched, type Seen } from "./read.js";

/** In milliseconds. A job that has just had news is read again soon, and a quiet one a quarter of its silence later. */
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

/** Watchers share statements only on the very same handle, which has their role and settings. */
export function readerFor(db: Handle, tables: Tables): Reader {
  return readers(tables)(db);
}

/** Reads for all who are waiting for their next event. With nobody waiting, it has no timer and no statement. */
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

  /** `quietFor` is the milliseconds since this watcher's last news. It goes on through an outage. */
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
    // Those that are nearly due come along, so that quiet watchers fall into step with each other.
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
      // A transaction does not come back.
      if (isOutage(error) && !isTransaction(this.#db))
        this.#notBefore = performance.now() + retryPause(++this.#outages, 1_000);
      else for (const request of batch) if (this.#requests.delete(request)) request.reject(error);
    }
  }
}
