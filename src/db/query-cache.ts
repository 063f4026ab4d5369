// Drizzle 0.45 can cache every select, and drops an answer only when its query builder writes to the table.
// The queue writes with raw SQL, and from other processes, so the app's selects of `jobs` would be stale.
import { getTableName } from "drizzle-orm";
import { JobsError } from "../errors.js";
import { checkFunction } from "../options.js";
import { findTables, ROLES } from "../schema/tables.js";
import { type Handle, primaryOf } from "./handle.js";

const SKIPS_JOB_TABLES = Symbol.for("drizzle-jobs.skipsJobTables");

/** The part of Drizzle's `Cache` that matters here. */
export interface QueryCache {
  strategy(): string;
  get(key: string, tables: string[], ...rest: never[]): Promise<unknown>;
  put(key: string, rows: never, tables: string[], ...rest: never[]): Promise<void>;
}

/** Makes a query cache pass over every select that reads a table of the queue, and gives that cache. */
export function skipJobTables<Cache extends QueryCache>(cache: Cache, schema: object): Cache {
  checkFunction("skipJobTables: the cache's get", cache?.get);
  const tables = findTables(schema, false);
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
  return Object.assign(cache, skipping, { [SKIPS_JOB_TABLES]: true });
}

interface Cached {
  $cache?: Partial<QueryCache>;
  $replicas?: Cached[];
}

/** Refuses a `db` whose selects of the queue's tables would be answered from a cache unasked. */
export function checkQueryCache(db: Handle): void {
  const isGlobal = ({ $cache }: Cached): boolean =>
    $cache?.strategy?.() === "all" && !(SKIPS_JOB_TABLES in $cache);
  if (![primaryOf(db) as Cached, ...((db as Cached).$replicas ?? [])].some(isGlobal)) return;
  throw new JobsError(
    "UNSAFE_SETUP",
    "This `db` caches every select, so your selects of the queue's tables would give stale rows. " +
      'Pass `cache: skipJobTables(cache, schema)` to drizzle(), with skipJobTables from "drizzle-jobs".',
  );
}
