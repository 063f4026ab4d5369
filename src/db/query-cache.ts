// Drizzle 0.45 can cache every select, and drops an answer only when its query builder writes to the table.
// The queue writes with raw SQL, and from other processes, so the app's selects of `jobs` would be stale.
import { types } from "node:util";
import { getTableName } from "drizzle-orm";
import { eachHas } from "../each-has.js";
import { checkFunction } from "../options.js";
import { findTables, ROLES, type Tables } from "../schema/tables.js";
import { type Handle, primaryOf } from "./handle.js";

/** For each cache, the queues whose tables it already skips. */
const skippedBy = eachHas((_cache: QueryCache) => new WeakSet<Tables>());

/** The part of Drizzle's `Cache` that matters here. */
export interface QueryCache {
  strategy(): string;
  get(key: string, tables: string[], ...rest: never[]): Promise<unknown>;
  put(key: string, rows: never, tables: string[], ...rest: never[]): Promise<void>;
}

/**
 * Makes a query cache skip every select that reads a table of the queue, and returns that cache. A
 * worker or an enqueue does this by itself for the `db` that it is given, so only a process that has
 * neither needs to call it.
 */
export function skipJobTables<Cache extends QueryCache>(cache: Cache, schema: object): Cache {
  checkFunction("skipJobTables: the cache's get", cache?.get);
  skip(cache, findTables(schema, false));
  return cache;
}

interface Cached {
  session?: { cache?: Partial<QueryCache> };
  $replicas?: Cached[];
}

/** Applies `skipJobTables` to the cache of a `db` or `tx`, if that caches every select by default. */
export function keepOutOfCache(db: Handle, tables: Tables): void {
  // A lazy replica behind a Proxy would connect at the first look, and the queue never uses a replica.
  const replicas = ((db as Cached).$replicas ?? []).filter((replica) => !types.isProxy(replica));
  for (const { session } of [primaryOf(db) as Cached, ...replicas]) {
    if (session?.cache?.strategy?.() === "all") skip(session.cache as QueryCache, tables);
  }
}

function skip(cache: QueryCache, tables: Tables): void {
  if (skippedBy(cache).has(tables)) return;
  skippedBy(cache).add(tables);
  const names = ROLES.map((role) => getTableName(tables[role]));
  // Drizzle puts the schema before the name of a table that has one.
  const isOurs = (table: string): boolean =>
    names.some((name) => table === name || table.endsWith(`.${name}`));

  const [get, put] = [cache.get.bind(cache), cache.put.bind(cache)];
  const skipping: Omit<QueryCache, "strategy"> = {
    get: async (key, read, ...rest) => (read.some(isOurs) ? undefined : get(key, read, ...rest)),
    put: async (key, rows, read, ...rest) =>
      read.some(isOurs) ? undefined : put(key, rows, read, ...rest),
  };
  Object.assign(cache, skipping);
}
