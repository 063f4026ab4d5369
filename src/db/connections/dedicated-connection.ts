import { withDeadline } from "../deadline.js";
import type { ConnectionEvents, Driver } from "../drivers/driver.js";
import { type Handle, type Internals, onClient } from "../handle.js";
import { oneAtATime } from "../one-at-a-time.js";
import { databaseError, READ_ONLY, sqlState } from "../query-error.js";

const CONNECT_DEADLINE = 10_000;
const JUST_NOW = 50;

/**
 * The worker's one connection outside the app's pool. It costs the server one more connection for each
 * worker, and in return leases are renewed even when handlers hold the whole pool. It opens on first
 * use, runs one piece of work at a time, and is opened anew after a fault.
 */
export class DedicatedConnection {
  /**
   * True from a failure to open the connection, as when Postgres has no room for it, until it next
   * answers.
   */
  unavailable = false;

  readonly #db: Internals;
  readonly #connect: Required<Driver>["connect"];
  readonly #events: ConnectionEvents;
  #current: { handle: Promise<Handle>; life: AbortController } | undefined;
  readonly #inOrder = oneAtATime();
  #closed = false;
  #queued = 0;
  #heardAt = Number.NEGATIVE_INFINITY;

  constructor(db: Internals, connect: Required<Driver>["connect"], events: ConnectionEvents) {
    this.#db = db;
    this.#connect = connect;
    this.#events = events;
  }

  /** True if the connection is idle, and has just shown that it is alive by bringing a notification. */
  get hasJustHeard(): boolean {
    return this.#queued === 0 && performance.now() - this.#heardAt < JUST_NOW;
  }

  /** Runs `work` once all earlier work has ended. The deadline counts from then. */
  run<T>(work: (handle: Handle) => Promise<T>, deadline: number): Promise<T> {
    this.#queued++;
    const result = this.#inOrder(() => this.#runNow(work, deadline));
    const leave = (): number => this.#queued--;
    result.then(leave, leave);
    return result;
  }

  close(): void {
    this.#closed = true;
    this.#current?.life.abort();
  }

  async #runNow<T>(work: (handle: Handle) => Promise<T>, deadline: number): Promise<T> {
    if (this.#closed) throw databaseError(new Error("The worker has stopped."));
    const fresh = !this.#current;
    this.#current ??= this.#open();
    const { handle, life } = this.#current;
    let connected = false;
    try {
      const ready = await handle;
      connected = true;
      const result = await withDeadline(work(ready), deadline);
      this.unavailable = false;
      return result;
    } catch (error) {
      this.unavailable ||= fresh; // some drivers connect only at the first query
      // An error from Postgres shows that the connection is alive, so it is kept. The exception is
      // "read-only": after a failover this connection may lead to a standby, and a new one to the new
      // primary.
      const state = sqlState(error);
      if (!connected || !state || state === READ_ONLY) this.#drop(life, error);
      throw databaseError(error);
    }
  }

  #open(): { handle: Promise<Handle>; life: AbortController } {
    const life = new AbortController();
    const events: ConnectionEvents = {
      onNotify: (payload) => {
        this.#heardAt = performance.now();
        this.#events.onNotify(payload);
      },
      onClose: (error) => this.#drop(life, error),
    };
    const connection = withDeadline(this.#connect(events, life.signal), CONNECT_DEADLINE);
    return { handle: connection.then((client) => onClient(this.#db, client)), life };
  }

  #drop(life: AbortController, error: unknown): void {
    if (life.signal.aborted) return;
    life.abort();
    this.#current = undefined;
    this.#heardAt = Number.NEGATIVE_INFINITY;
    this.#events.onClose(error);
  }
}
