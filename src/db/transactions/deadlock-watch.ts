import { type SQL, sql } from "drizzle-orm";
import { execute } from "../execute.js";
import type { Query } from "../handle.js";
import { isOutage } from "../query-error.js";
import { anyOf } from "../sql/params.js";
import { asLoginRole } from "./login-role.js";

/**
 * Milliseconds between checks. That is well under the second after which Postgres looks for a deadlock
 * itself.
 */
const LOOK_EVERY = 150;
/** A transaction is checked once it is half an interval old, and the check and the cancel take time too. */
export const DEADLOCK_NOTICED_WITHIN: number = 2 * LOOK_EVERY;

/**
 * Makes a job's transaction the one that loses a deadlock with the app.
 *
 * When a job and the app want each other's rows, Postgres kills whichever first has waited for a second,
 * and that may be the app. So a worker checks those of its transactions that take a while, and cancels
 * the statement of one that is in a cycle of waits. That transaction rolls back and runs again. One that
 * merely waits is left to wait. A cycle that closes between the last check and the app's own deadlock
 * check is missed.
 */
export class DeadlockWatch {
  readonly #aside: Query;
  readonly #onError: (error: unknown) => void;
  /** By the pid of each transaction's backend. */
  readonly #watched = new Map<number, { since: number; onCancel(): void }>();
  #timer: ReturnType<typeof setInterval> | undefined;
  #looking = false;

  /** `aside` has to reach Postgres on another connection than the transactions'. */
  constructor(aside: Query, onError: (error: unknown) => void) {
    this.#aside = aside;
    this.#onError = onError;
  }

  /**
   * Watches a backend until the returned function is called. `onCancel` is called before its statement
   * is cancelled.
   */
  watch(pid: number, onCancel: () => void): () => void {
    const entry = { since: performance.now(), onCancel };
    this.#watched.set(pid, entry);
    this.#timer ??= setInterval(() => this.#tick(), LOOK_EVERY).unref();
    return () => void (this.#watched.get(pid) === entry && this.#watched.delete(pid));
  }

  #tick(): void {
    if (this.#watched.size === 0) {
      clearInterval(this.#timer);
      this.#timer = undefined;
    }
    const old = performance.now() - LOOK_EVERY / 2;
    const pids = [...this.#watched].filter(([, { since }]) => since < old).map(([pid]) => pid);
    if (pids.length === 0 || this.#looking) return;
    this.#looking = true;
    // If this fails, Postgres still ends the deadlock, in its own way. An outage is reported by the
    // worker's other parts.
    void this.#breakCycle(pids)
      .catch((error) => isOutage(error) || this.#onError(error))
      .finally(() => {
        this.#looking = false;
      });
  }

  async #breakCycle(pids: number[]): Promise<void> {
    for (const { pid } of await this.#aside((db) => execute<{ pid: number }>(db, inCycle(pids)))) {
      const entry = this.#watched.get(pid);
      if (!entry) continue;
      entry.onCancel();
      // The cancel tests for the cycle again, since cancelling one transaction may have freed the
      // others.
      const cancel = sql`select pg_cancel_backend(pid) from (${inCycle([pid])}) as stuck`;
      await this.#aside((db) => execute(db, asLoginRole(cancel)));
    }
  }
}

/** Those of these backends that wait, through any number of others, for themselves. */
function inCycle(pids: number[]): SQL {
  return sql`
    with recursive waits(pid, blocker) as (
      select pid, unnest(pg_blocking_pids(pid)) from pg_locks
      where not granted and pid = ${anyOf(pids)}
      union
      select pid, unnest(pg_blocking_pids(blocker)) from waits
    )
    select pid from waits where pid = blocker`;
}
