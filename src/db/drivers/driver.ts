import type { SQL } from "drizzle-orm";
import type { Internals } from "../handle.js";
import type { CombinedTransaction } from "./combined-transaction.js";

export interface ConnectionEvents {
  onNotify(payload: string): void;
  onClose(error: unknown): void;
}

/** One connection that nothing else uses until it is released. */
export interface Checkout {
  client: unknown;
  release(how: { destroy: boolean }): void;
}

/**
 * What the queue can do with a driver, beyond what Drizzle offers. Every member is optional: an HTTP
 * driver has none of them, and a worker still runs on it, with polling and without a dedicated
 * connection.
 */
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
  /** Stands in for LISTEN on such a connection. Like LISTEN, it can be repeated, and that tests the connection. */
  subscribe?(client: unknown, channel: string, onNotify: (payload: string) => void): Promise<void>;
  /** Gives a client that prepares its statements, in place of one from `connect`, from `checkout` or of the app's. */
  preparing?(client: unknown): unknown;
  /**
   * Gives the connection for a job's transaction. `checkedOut` is the client from `checkout`, if the driver has that.
   * `opening` has no parameters, ends in a SELECT of the backend's `pid`, and is sent with the BEGIN.
   */
  combining?(checkedOut: unknown, opening: string): CombinedTransaction;
  /** True if the driver sends a statement's text and its values apart. No timeout of Postgres applies in between. */
  sendsInTwoSteps?: boolean;
  /** Listens on an embedded database, which has no second connection. Resolves to a function that stops it. */
  listen?(channel: string, onNotify: (payload: string) => void): Promise<() => Promise<void>>;
  /** True if the database is in this process, where no reply can get lost. */
  embedded?: boolean;
  /** True if the app's `db` is a single connection, which may be inside a transaction. */
  single?: boolean;
  /** The most connections that the app's pool opens, if it has a pool. */
  poolSize?: number | undefined;
  /** Adds a connection to a pool whose connections are all held by code that waits for another: see pg-growth.ts. */
  grow?(ownWaiters: () => number): Promise<boolean>;
  /** Takes a connection for a statement or a transaction. */
  checkout?(): Promise<Checkout>;
  /** True if `checkout` would not have to queue. */
  hasSpare?(): boolean;
  /** Handles errors of idle pooled connections. Returns a function that stops that. */
  watch?(onError: (error: unknown) => void): () => void;
}
