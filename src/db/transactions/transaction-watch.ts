import { type SQL, sql } from "drizzle-orm";
import type { Driver } from "../drivers/driver.js";
import { execute } from "../execute.js";
import type { Handle, Query } from "../handle.js";
import { isOutage } from "../query-error.js";
import type { DeadlockWatch } from "./deadlock-watch.js";
import { asLoginRole } from "./login-role.js";

/**
 * On postgres.js, the `application_name` of a job's transaction is this and then its idle limit: see
 * `endAbandoned`.
 */
const TAG = "drizzle-jobs ";

export interface WatchOptions {
  /** How long Postgres lets a frozen worker keep the transaction's locks, in milliseconds. */
  idleLimit: number;
  /** Reaches Postgres on another connection than the transaction's. */
  aside: Query;
  deadlocks: DeadlockWatch;
}

/** Together, these tell one transaction from any other. */
interface Backend {
  pid: number;
  began: string;
}

// The start time is text in seconds, which no setting of the session changes.
const WHO = "select pg_backend_pid() as pid, extract(epoch from now())::text as began";

/**
 * Keeps either end of a job's transaction from waiting for ever on the other, while the callback may
 * take as long as it needs. The worker pings the transaction. If the pings stop, Postgres ends the
 * transaction and frees its locks. If their answers stop, the worker asks on another connection whether
 * the transaction is still there.
 *
 * These statements use neither `set_config`, which pins a session of RDS Proxy, nor advisory locks,
 * which Hyperdrive lacks.
 */
export class TransactionWatch {
  /** True once its statement is being cancelled, to end a deadlock. */
  isCancelled = false;

  readonly #driver: Driver;
  readonly #options: WatchOptions;
  readonly #onGone: () => void;
  #backend: Backend | undefined;
  #tx: Handle | undefined;
  #timer: ReturnType<typeof setInterval> | undefined;
  #state: "answered" | "waiting" | "asking" | "gone" = "answered";
  #unwatch: (() => void) | undefined;
  #stopped = false;

  constructor(driver: Driver, options: WatchOptions, onGone: () => void) {
    this.#driver = driver;
    this.#options = options;
    this.#onGone = onGone;
  }

  /** The transaction's first statements, for a driver that can send them with its BEGIN. */
  get opening(): string {
    return `${this.#settings}; ${WHO}`;
  }

  get #settings(): string {
    const limit = this.#limit;
    const timeout = `set local idle_in_transaction_session_timeout = ${limit}`;
    if (!this.#driver.sendsInTwoSteps) return timeout;
    // On postgres.js, Drizzle would spend a round trip of its own on the isolation level.
    return `set transaction isolation level read committed; ${timeout}; set local application_name = '${TAG}${limit}'`;
  }

  get #limit(): number {
    return Math.ceil(this.#options.idleLimit);
  }

  /** Sends the opening statements, for a driver that has not sent them with its BEGIN, and gives their rows. */
  async open(tx: Handle): Promise<unknown[]> {
    const texts = [this.#settings, WHO];
    const [, rows] = await Promise.all(texts.map((text) => execute(tx, sql.raw(text))));
    return rows as unknown[];
  }

  /** `opened` is the answer to the opening statements. */
  start(tx: Handle, opened: unknown[]): void {
    const [backend] = opened as Backend[];
    if (this.#stopped || !backend) return;
    this.#backend = backend;
    this.#unwatch = this.#options.deadlocks.watch(backend.pid, () => {
      this.isCancelled = true;
    });
    this.#tx = tx;
    this.#timer = setInterval(() => this.#tick(), this.#limit / 3);
  }

  /** True if the transaction's connection no longer answers. */
  async isCut(): Promise<boolean> {
    return this.#tx ? execute(this.#tx, sql`select 1`).then(() => false, isOutage) : false;
  }

  /**
   * Called when only COMMIT or ROLLBACK is left. The watch then waits for that answer in place of a
   * ping's.
   */
  stopPinging(): void {
    this.#tx = undefined;
  }

  stop(): void {
    this.#stopped = true;
    this.#unwatch?.();
    clearInterval(this.#timer);
  }

  // A transaction that is gone gets one more tick, in case its answer is on the way.
  #tick(): void {
    if (this.#state === "answered") void this.#ping();
    else if (this.#state === "waiting") void this.#ask();
    else if (this.#state === "gone") this.#onGone();
  }

  async #ping(): Promise<void> {
    this.#state = "waiting";
    if (!this.#tx) return;
    // The callback's own next query reports whatever a ping runs into.
    await this.isCut();
    this.#state = "answered";
  }

  // If the question fails, nothing is known yet. Should Postgres stay out of reach, the job's lease ends
  // the wait.
  async #ask(): Promise<void> {
    const { aside } = this.#options;
    this.#state = "asking";
    if (this.#driver.sendsInTwoSteps)
      await aside((db) => execute(db, asLoginRole(endAbandoned()))).catch(() => {});
    // Postgres hides a backend's transaction from other login roles, and if `track_activities` is off.
    const { pid, began } = this.#backend as Backend;
    const isGone = sql`
      select not exists (
        select from pg_stat_activity
        where pid = ${pid}::int
          and (extract(epoch from xact_start)::text = ${began}::text or coalesce(state, 'disabled') = 'disabled')
      ) as gone`;
    const ask = (db: Handle): Promise<{ gone: boolean }[]> => execute(db, asLoginRole(isGone));
    const [row] = await aside(ask).catch(() => []);
    if (this.#state === "asking") this.#state = row?.gone ? "gone" : "waiting";
  }
}

// postgres.js sends a statement in two steps, and between them Postgres does not count the session as
// idle. A worker that goes silent there would keep its locks for good. So any worker that is kept
// waiting ends the backends that have been in that state for longer than their own idle limit, which is
// in their `application_name`.
function endAbandoned(): SQL {
  return sql`
    select pg_terminate_backend(backend.pid)
    from pg_stat_activity as backend,
    substring(backend.application_name from ${`^${TAG}([0-9]{1,10})$`}::text) as idle_limit
    where idle_limit is not null
      and backend.datname = current_database() and pg_has_role(backend.usesysid, 'usage')
      and backend.state = 'active' and backend.wait_event = 'ClientRead'
      and backend.query !~* '^[[:space:]]*copy'
      and backend.state_change < now() - idle_limit::bigint * interval '1 millisecond'`;
}
