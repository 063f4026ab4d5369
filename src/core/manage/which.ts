import { isSQLWrapper, type SQL, sql } from "drizzle-orm";
import { invalid } from "../../options.js";
import type { Tables } from "../../schema/tables.js";
import type { Which } from "../../types/queue.js";
import { type Change, withIndexes } from "./key-lookup.js";

/**
 * Turns a job's id or a Drizzle condition into SQL. It refuses undefined, which an empty `and()` gives, and which
 * must never mean every job.
 */
export function conditionOf(where: string, which: Which, tables: Tables, change: Change): SQL {
  if (Number.isSafeInteger(which)) return sql`id = ${which}::bigint`;
  if (isSQLWrapper(which)) return withIndexes(tables, change, which.getSQL());
  throw invalid(
    `${where}: the second argument`,
    "a job's id or a Drizzle condition such as eq(jobs.name, …)",
    which,
  );
}
