import type { Cutoff } from "../transactions/cutoff.js";

const shares = new WeakMap<object, PoolShare>();

/**
 * Limits how much of one pool of the app's the workers of this process can take.
 *
 * Their jobs' transactions hold at most one connection fewer than the pool has, and further ones wait.
 * If they held every connection, the app could run no query. Nor could a helper that uses `db` inside
 * `job.complete`, so none of those transactions would ever end.
 */
export class PoolShare {
  /** How many of the workers' own statements, such as polls, are waiting for a connection. */
  waitingStatements = 0;

  #free: number;
  /** The transactions that wait for another to end, the oldest first. */
  readonly #waiting = new Set<() => void>();

  /** `size` is undefined for a driver that has no pool. */
  static of(pool: unknown, size: number | undefined): PoolShare {
    if (size === undefined) return new PoolShare(Number.POSITIVE_INFINITY);
    const share = shares.get(pool as object) ?? new PoolShare(Math.max(size - 1, 1));
    shares.set(pool as object, share);
    return share;
  }

  private constructor(transactions: number) {
    this.#free = transactions;
  }

  /** Counts a statement as waiting until `connection` settles. */
  waitFor<T>(connection: Promise<T>): Promise<T> {
    this.waitingStatements++;
    const done = (): number => this.waitingStatements--;
    connection.then(done, done);
    return connection;
  }

  /** Runs a job's transaction once there is room for it. It rejects if `cutoff` aborts before then. */
  async withRoom<T>(cutoff: Cutoff, transaction: () => Promise<T>): Promise<T> {
    if (this.#free > 0) this.#free--;
    else await this.#waitForRoom(cutoff);
    try {
      return await transaction();
    } finally {
      const [next] = this.#waiting;
      if (next) next();
      else this.#free++;
    }
  }

  #waitForRoom(cutoff: Cutoff): Promise<void> {
    return new Promise((resolve, reject) => {
      const admit = (): void => {
        this.#waiting.delete(admit);
        stopListening();
        resolve();
      };
      this.#waiting.add(admit);
      const stopListening = cutoff.onAbort((reason) => {
        this.#waiting.delete(admit);
        reject(reason);
      });
    });
  }
}
