import { sql } from "drizzle-orm";
import { eachHas } from "../../each-has.js";
import type { JobsError } from "../../errors.js";
import { withDeadline } from "../deadline.js";
import { driverOf } from "../drivers/detect.js";
import type { ConnectionEvents, Driver } from "../drivers/driver.js";
import { execute } from "../execute.js";
import { clientOf, type Handle, type Internals, onClient, primaryOf } from "../handle.js";
import { databaseError, mayConcernOneRow, sqlState, TOO_MANY_CONNECTIONS } from "../query-error.js";
import type { Cutoff } from "../transactions/cutoff.js";
import { DeadlockWatch } from "../transactions/deadlock-watch.js";
import {
  type Body,
  type Ending,
  type TransactionOptions,
  transaction,
} from "../transactions/transaction.js";
import { DedicatedConnection } from "./dedicated-connection.js";
import { PoolShare } from "./pool-share.js";

type Work<T> = (handle: Handle) => Promise<T>;

/**
 * How many times to test for a pooler. A busy one can happen to keep two clients on separate backends
 * for a moment.
 */
const POOLER_LOOKS = 3;

export interface DatabaseEvents extends ConnectionEvents {
  /** `task` finishes the sentence "The worker could not …". */
  onError(task: string, error: unknown): void;
}

/**
 * The ways in which a worker reaches Postgres, on any driver: the app's pool, the worker's dedicated
 * connection, and a job's transaction. Each method picks the connection that suits one kind of work. All
 * have deadlines, because a connection that drops packets gives no error for minutes. A statement that
 * has missed its deadline may still take effect, so callers have to be able to repeat it.
 */
export class WorkerDatabase {
  /** Set while the app's pool is known to be used up. A statement that times out then fails with this cause. */
  starvation: JobsError | undefined;
  readonly share: PoolShare;

  readonly #db: Internals;
  readonly #driver: Driver;
  readonly #dedicated: DedicatedConnection | undefined;
  readonly #events: ConnectionEvents;
  readonly #deadline: number;
  readonly #shortDeadline: number;
  readonly #writeDeadline: number;
  readonly #unwatch: (() => void) | undefined;
  readonly #deadlocks: DeadlockWatch;
  /** For each client, the app's `db` with prepared statements on that client. */
  readonly #preparingOn = eachHas((client: object) =>
    onClient(this.#db, this.#driver.preparing?.(client)),
  );
  #listening: Promise<() => Promise<void>> | undefined;

  constructor(db: Handle, lease: number, events: DatabaseEvents) {
    this.#db = primaryOf(db);
    this.#driver = driverOf(this.#db.$client);
    const { connect, watch } = this.#driver;
    this.#dedicated = connect && new DedicatedConnection(this.#db, connect, events);
    this.share = PoolShare.of(this.#db.$client, this.#driver.poolSize);
    this.#unwatch = watch?.((error) => events.onError("keep a pooled connection", error));
    this.#deadlocks = new DeadlockWatch(
      (work) => this.onDedicatedConnection(work),
      (error) => events.onError("check its transactions for a deadlock with the app", error),
    );
    this.#events = events;
    // An answer that takes longer than a lease is of no use. The floor allows for large batches.
    this.#deadline = Math.min(Math.max(lease, 5_000), 30_000);
    // Renewals queue behind a write on the dedicated connection, so a stalled write has to be given up
    // while they can still succeed.
    this.#writeDeadline = Math.min(Math.max(lease / 3, 1_000), this.#deadline);
    this.#shortDeadline = Math.min(Math.max(lease / 4, 500), this.#deadline);
  }

  /** The app's own `db`, for code that needs its `casing` or its class. No query should run on it. */
  get app(): Handle {
    return this.#db;
  }

  get canListen(): boolean {
    return Boolean(this.#driver.notifies || this.#driver.listen);
  }

  /** True if the database has one connection, so that every query waits for an open transaction. */
  get embedded(): boolean {
    return Boolean(this.#driver.embedded);
  }

  get poolSize(): number | undefined {
    return this.#driver.poolSize;
  }

  /** False if the pool is known to have a free connection, or if nothing of the worker's is using it. */
  poolMayBeFull(handlersAreRunning: boolean): boolean {
    const isInUse = handlersAreRunning || this.share.waitingStatements > 0;
    return isInUse && !this.#driver.hasSpare?.();
  }

  /** Resolves once the app's pool has had a free connection, however long that takes. */
  async testPool(): Promise<void> {
    const checkout = this.#driver.checkout?.();
    if (checkout) (await this.share.waitFor(checkout)).release({ destroy: false });
    else await ping(this.#db);
  }

  /** Rejects unless the database answers outside the app's pool. */
  async testDedicatedConnection(): Promise<void> {
    await this.#dedicated?.run(ping, this.#shortDeadline);
  }

  async growPool(): Promise<boolean> {
    return (await this.#driver.grow?.(() => this.share.waitingStatements)) ?? false;
  }

  /** Runs `work` on the app's pool. If the pool is used up, it waits, which rightly holds back claims. */
  readonly pooled = async <T>(work: Work<T>, deadline: number = this.#deadline): Promise<T> => {
    const driver = this.#driver;
    if (driver.embedded) return work(this.#db);
    if (driver.single && this.#dedicated) return this.#dedicated.run(work, deadline);
    return this.#checkedOut(work, deadline);
  };

  /**
   * For work that may come after `close`. If the app has a single client, this opens a connection of its
   * own.
   */
  outliving<T>(work: Work<T>): Promise<T> {
    return this.#driver.embedded ? work(this.#db) : this.#checkedOut(work, this.#deadline);
  }

  async #checkedOut<T>(work: Work<T>, deadline: number): Promise<T> {
    const checkout = this.#driver.checkout?.();
    if (!checkout) return this.#waitForPool(work(this.#db), deadline);

    let destroy = true;
    try {
      const { client } = await this.#waitForPool(checkout, deadline);
      const result = await withDeadline(work(onClient(this.#db, client)), deadline);
      destroy = false;
      return result;
    } catch (error) {
      // A locked or refused row is routine, and says nothing against the connection.
      destroy = !mayConcernOneRow(error);
      throw databaseError(error);
    } finally {
      checkout.then(({ release }) => release({ destroy })).catch(() => {});
    }
  }

  #waitForPool<T>(answer: Promise<T>, deadline: number): Promise<T> {
    return withDeadline(this.share.waitFor(answer), deadline, () => this.starvation);
  }

  /**
   * Runs `work` without queueing behind the app's queries: on the pool if that has a free connection,
   * and otherwise on the dedicated one. This is for storing outcomes, which frees what handlers are
   * waiting for.
   */
  withoutWaiting<T>(work: Work<T>): Promise<T> {
    if (!this.#dedicated || this.#dedicated.unavailable || this.#driver.hasSpare?.())
      return this.pooled(work);
    return this.#dedicated.run(work, this.#writeDeadline).catch((error) => {
      // Only after a refusal at login is it certain that nothing of `work` has run.
      if (sqlState(error) !== TOO_MANY_CONNECTIONS) throw error;
      return this.pooled(work);
    });
  }

  /**
   * Makes `work` prepare its statements, on the drivers that can: see drivers/prepared.ts. Use this only
   * for statements that are repeated often, and that test/plans runs with kept plans.
   */
  prepared<T>(work: Work<T>): Work<T> {
    if (!this.#driver.preparing) return work;
    return (db) => work(this.#preparingOn(clientOf(db) as object));
  }

  /**
   * Runs a brief statement in answer to a notification. The dedicated connection, which brought the
   * notification, is awake and has the statement's plan, whereas the pool may have closed its idle
   * connections.
   */
  promptly<T>(work: Work<T>): Promise<T> {
    const isFree = this.#dedicated?.hasJustHeard && this.#driver.hasSpare?.();
    return isFree
      ? (this.#dedicated as DedicatedConnection).run(work, this.#writeDeadline)
      : this.pooled(work);
  }

  /**
   * Runs `work` on the dedicated connection, and gives up early enough to try again before a lease runs
   * out.
   */
  async onDedicatedConnection<T>(work: Work<T>): Promise<T> {
    if (!this.#dedicated) return this.pooled(work);
    try {
      return await this.#dedicated.run(work, this.#shortDeadline);
    } catch (error) {
      // A server with no room for one more connection still serves those that the pool has.
      if (!this.#dedicated.unavailable || this.#driver.hasSpare?.() === false) throw error;
      return this.pooled(work, this.#shortDeadline);
    }
  }

  /**
   * Runs a job's transaction. If this process freezes, Postgres ends the transaction after `lease`
   * milliseconds.
   */
  transaction<T>(cutoff: Cutoff, lease: number, fn: Body<T>): Promise<Ending<T>> {
    const options: TransactionOptions = {
      cutoff,
      deadline: this.#deadline,
      idleLimit: Math.max(lease, 1_000),
      aside: (work) => this.onDedicatedConnection(work),
      deadlocks: this.#deadlocks,
    };
    return transaction(this.#db, this.#driver, options, fn);
  }

  /** Starts to listen. Repeating LISTEN changes nothing, so this also serves to test the connection. */
  async listen(channel: string): Promise<void> {
    if (this.#driver.listen) {
      this.#listening ??= this.#driver.listen(channel, this.#events.onNotify);
      await this.#listening.catch((error) => {
        this.#listening = undefined;
        throw error;
      });
    } else {
      const { subscribe } = this.#driver;
      const listen: Work<unknown> = (own) =>
        subscribe?.(clientOf(own), channel, this.#events.onNotify) ??
        execute(own, sql`listen ${sql.identifier(channel)}`);
      await this.#dedicated?.run(listen, this.#shortDeadline);
    }
  }

  /**
   * True if there is evidence of a pooler in transaction mode: the dedicated connection changes its
   * backend, or shares a backend with the pool. Neither happens on a direct connection.
   */
  async sharesSessions(): Promise<boolean> {
    if (!this.#dedicated || this.#driver.single) return false;
    const first = await this.#dedicated.run(backendOf, this.#shortDeadline);
    // With postgres.js in a bundle, the dedicated connection is only a stand-in that uses the pool.
    if ((clientOf(first.handle) as { borrowed?: boolean }).borrowed) return false;

    for (let look = 0; look < POOLER_LOOKS; look++) {
      if ((await this.pooled(backendOf)).backend === first.backend) return true;
      const again = await this.#dedicated.run(backendOf, this.#shortDeadline);
      if (again.handle === first.handle && again.backend !== first.backend) return true;
    }
    return false;
  }

  async close(): Promise<void> {
    this.#dedicated?.close();
    this.#unwatch?.();
    // The app may have closed the database already.
    await this.#listening?.then((unlisten) => unlisten()).catch(() => {});
  }
}

function ping(handle: Handle): Promise<unknown> {
  return execute(handle, sql`select 1`);
}

async function backendOf(handle: Handle): Promise<{ handle: Handle; backend: number | undefined }> {
  const [row] = await execute<{ pid: number }>(handle, sql`select pg_backend_pid() as pid`);
  return { handle, backend: row?.pid };
}
