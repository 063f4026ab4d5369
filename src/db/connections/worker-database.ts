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

/** A busy pooler can happen to keep two clients apart for a moment. */
const POOLER_LOOKS = 3;

export interface DatabaseEvents extends ConnectionEvents {
  /** `task` finishes the sentence "The worker could not …". */
  onError(task: string, error: unknown): void;
}

/** The ways a worker reaches Postgres, each with a deadline, on any driver. */
export class WorkerDatabase {
  /** Set while the app's pool is known to be used up. A statement that times out then fails with this cause. */
  starvation: JobsError | undefined;
  readonly share: PoolShare;

  readonly #db: Internals;
  readonly #driver: Driver;
  readonly #own: DedicatedConnection | undefined;
  readonly #events: ConnectionEvents;
  readonly #deadline: number;
  readonly #shortDeadline: number;
  readonly #writeDeadline: number;
  readonly #unwatch: (() => void) | undefined;
  readonly #deadlocks: DeadlockWatch;
  /** The app's `db` on a connection, with prepared statements. */
  readonly #preparingOn = eachHas((client: object) =>
    onClient(this.#db, this.#driver.preparing?.(client)),
  );
  #listening: Promise<() => Promise<void>> | undefined;

  constructor(db: Handle, lease: number, events: DatabaseEvents) {
    this.#db = primaryOf(db);
    this.#driver = driverOf(this.#db.$client);
    const { connect, watch } = this.#driver;
    this.#own = connect && new DedicatedConnection(this.#db, connect, events);
    this.share = PoolShare.of(this.#db.$client, this.#driver.poolSize);
    this.#unwatch = watch?.((error) => events.onError("keep a pooled connection", error));
    this.#deadlocks = new DeadlockWatch(
      (work) => this.onDedicatedConnection(work),
      (error) => events.onError("look for a deadlock with the app, and give way", error),
    );
    this.#events = events;
    // An answer that takes longer than a lease is of no use. The floor allows for large batches.
    this.#deadline = Math.min(Math.max(lease, 5_000), 30_000);
    // Renewals queue behind a write, so a stalled one has to give way while they can still succeed.
    this.#writeDeadline = Math.min(Math.max(lease / 3, 1_000), this.#deadline);
    this.#shortDeadline = Math.min(Math.max(lease / 4, 500), this.#deadline);
  }

  /** The app's own `db`, for what needs its casing and runs no query. */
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
    await this.#own?.run(ping, this.#shortDeadline);
  }

  async growPool(): Promise<boolean> {
    return (await this.#driver.grow?.(() => this.share.waitingStatements)) ?? false;
  }

  /** Through the app's pool. When that is used up, claims wait, which is as it should be. */
  readonly pooled = async <T>(work: Work<T>, deadline: number = this.#deadline): Promise<T> => {
    const driver = this.#driver;
    if (driver.embedded) return work(this.#db);
    if (driver.single && this.#own) return this.#own.run(work, deadline);
    return this.#checkedOut(work, deadline);
  };

  /** For work that may come after `close`. Like all the rest, it keeps off an app's only client. */
  outliving<T>(work: Work<T>): Promise<T> {
    return this.#driver.single ? this.#checkedOut(work, this.#deadline) : work(this.#db);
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

  /** Without queueing behind the app's queries: for storing what became of jobs. */
  withoutWaiting<T>(work: Work<T>): Promise<T> {
    if (!this.#own || this.#own.unavailable || this.#driver.hasSpare?.()) return this.pooled(work);
    return this.#own.run(work, this.#writeDeadline).catch((error) => {
      // Only after a refusal at login is it certain that nothing of `work` has run.
      if (sqlState(error) !== TOO_MANY_CONNECTIONS) throw error;
      return this.pooled(work);
    });
  }

  /**
   * Has `work` prepare its statements, on the drivers that can. That is for statements which come again and
   * again, and which test/plans runs with kept plans.
   */
  prepared<T>(work: Work<T>): Work<T> {
    if (!this.#driver.preparing) return work;
    return (db) => work(this.#preparingOn(clientOf(db) as object));
  }

  /**
   * For a brief statement that answers a notification. The connection that brought it is awake and has the
   * statement's plan, whereas the pool may have closed its idle ones.
   */
  promptly<T>(work: Work<T>): Promise<T> {
    const isFree = this.#own?.hasJustHeard && this.#driver.hasSpare?.();
    return isFree
      ? (this.#own as DedicatedConnection).run(work, this.#writeDeadline)
      : this.pooled(work);
  }

  /** On the worker's own connection, giving up early enough to try again within the lease. */
  async onDedicatedConnection<T>(work: Work<T>): Promise<T> {
    if (!this.#own) return this.pooled(work);
    try {
      return await this.#own.run(work, this.#shortDeadline);
    } catch (error) {
      // A server with no room for one more connection still serves those that the pool has.
      if (!this.#own.unavailable || this.#driver.hasSpare?.() === false) throw error;
      return this.pooled(work, this.#shortDeadline);
    }
  }

  /** For a job's own writes. `lease` is how long Postgres lets it idle if this process freezes. */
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

  /** Saying LISTEN again changes nothing, so it also serves to test the connection. */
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
      await this.#own?.run(listen, this.#shortDeadline);
    }
  }

  /**
   * True if a pooler in transaction mode is seen to pass server sessions around: the worker's own
   * connection changes its backend, or shares it with the pool. Neither happens otherwise.
   */
  async sharesSessions(): Promise<boolean> {
    if (!this.#own || this.#driver.single) return false;
    const first = await this.#own.run(backendOf, this.#shortDeadline);
    // postgres.js in a bundle: this only stands in for a connection, and runs queries on the pool.
    if ((clientOf(first.handle) as { borrowed?: boolean }).borrowed) return false;

    for (let look = 0; look < POOLER_LOOKS; look++) {
      if ((await this.pooled(backendOf)).backend === first.backend) return true;
      const again = await this.#own.run(backendOf, this.#shortDeadline);
      if (again.handle === first.handle && again.backend !== first.backend) return true;
    }
    return false;
  }

  async close(): Promise<void> {
    this.#own?.close();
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
