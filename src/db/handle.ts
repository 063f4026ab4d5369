import { types } from "node:util";
import type { SQLWrapper } from "drizzle-orm";
import { invalid, isObject } from "../options.js";

/** A Drizzle `db` or `tx`, of any Postgres driver. */
export interface Handle {
  execute(query: SQLWrapper): PromiseLike<unknown>;
}

/** A Drizzle `db`. `Tx` is the app's own transaction type. */
export interface Database<Tx = unknown> extends Handle {
  transaction<T>(fn: (tx: Tx) => Promise<T>): Promise<T>;
}

/** Runs `work` on some connection. A worker has several kinds, each with a deadline. */
export type Query = <T>(work: (db: Handle) => Promise<T>) => Promise<T>;

/** The parts of a Drizzle handle that its public types leave out. The same on 0.45 and 1.0. */
export interface Internals extends Handle {
  $client?: unknown;
  $primary?: Internals;
  dialect?: object;
  session: object;
}

export function checkHandle(where: string, handle: unknown): void {
  // A lazy `db` would connect at the first look, perhaps in a build that has no database.
  if (types.isProxy(handle)) return;
  if (isObject(handle) && typeof handle.execute === "function" && "select" in handle) return;
  // The wrong argument is most often the payload, which may be private, so the error names only its
  // type.
  throw invalid(
    `${where}: the first argument`,
    "a Drizzle `db` or `tx`",
    handle === undefined || isObject(handle) ? handle : typeof handle,
  );
}

// A transaction is recognised by its method, because its class has another name on each Drizzle version.
export function isTransaction(handle: Handle): boolean {
  return (handle as { rollback?: unknown }).rollback !== undefined;
}

/** Looks through `withReplicas`, and through a Proxy that binds each method to the real `db`. */
export function primaryOf(db: Handle): Internals {
  const real = db.valueOf() as Internals;
  return real.$primary ?? real;
}

/** The driver's connection or pool under a handle. */
export function clientOf(db: Handle): unknown {
  return ((db as Internals).session as { client?: unknown } | undefined)?.client;
}

/** The app's `db`, with its schema, casing and logger, on one particular driver connection. */
export function onClient(db: Internals, client: unknown): Database {
  const session: unknown = Object.create(db.session, { client: { value: client } });
  return Object.create(db, { session: { value: session } });
}
