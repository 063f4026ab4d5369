import type { SQL } from "drizzle-orm";
import type { Internals } from "../handle.js";

export interface ConnectionEvents {
  onNotify(payload: string): void;
  onClose(error: unknown): void;
}

/** One connection that is ours alone until it is released. */
export interface Checkout {
  client: unknown;
  release(how: { destroy: boolean }): void;
}

/** A connection for one transaction, on which our statements need no round trips of their own. */
export interface Combining {
  client: unknown;
  /** The rows of the statement that went with BEGIN. */
  opened: unknown[];
  /** A client whose one statement is followed by the COMMIT, in the same round trip: see db/transactions/last-write.ts. */
  committing: unknown;
  /** True after that statement has failed, if the transaction can go on as it was before. */
  isOpen(): boolean;
}

/** What the queue needs beyond Drizzle. An HTTP driver has none of it, and still works. */
export interface Driver {
  /** Stands in for `db.execute`, on a driver whose usual way to send a statement is not safe. */
  send?(db: Internals, statement: SQL): PromiseLike<unknown>;
  /**
   * Opens a connection outside the app's pool, with the app's settings, and gives what Drizzle's
   * session takes as a client. Aborting `signal` drops it at once, whatever state it is in.
   */
  connect?(events: ConnectionEvents, signal: AbortSignal): Promise<unknown>;
  /** True if those connections report notifications. */
  notifies?: boolean;
  /** Stands in for LISTEN on such a connection. Like it, it can be repeated, and tests the connection. */
  subscribe?(client: unknown, channel: string, onNotify: (payload: string) => void): Promise<void>;
  /** Gives a client that prepares its statements, for such a connection or one from `checkout`. */
  preparing?(client: unknown): unknown;
  /** Wraps a checked-out connection, and sends `opening` with its BEGIN. */
  combining?(client: unknown, opening: string): Combining;
  /** True if it can leave a backend in mid-statement, where no timeout of Postgres applies. */
  sendsInTwoSteps?: boolean;
  /** Listens on an embedded database, which has no second connection. Resolves to the undo. */
  listen?(channel: string, onNotify: (payload: string) => void): Promise<() => Promise<void>>;
  /** True if the database is in this process, where no reply can get lost. */
  embedded?: boolean;
  /** True if the app's `db` is a single connection, which may be inside a transaction. */
  single?: boolean;
  /** The most connections that the app's pool opens, if it has a pool. */
  poolSize?: number | undefined;
  /** Adds a connection to a pool whose holders all wait for another: see pg-growth.ts. */
  grow?(ownWaiters: () => number): Promise<boolean>;
  /** Takes a connection for a statement or a transaction. */
  checkout?(): Promise<Checkout>;
  /** True if `checkout` would not have to queue. */
  hasSpare?(): boolean;
  /** Handles errors of idle pooled connections. Returns the undo. */
  watch?(onError: (error: unknown) => void): () => void;
}
