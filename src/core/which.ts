import { isSQLWrapper, type SQL, sql } from "drizzle-orm";
import { invalid } from "../options.js";
import type { Which } from "../types/queue.js";

/** `and()` of nothing is undefined, and that must never come to mean every job. */
export function conditionOf(where: string, which: Which): SQL {
  if (Number.isSafeInteger(which)) return sql`id = ${which}::bigint`;
  if (isSQLWrapper(which)) return which.getSQL();
  throw invalid(
    `${where}: the second argument`,
    "a job's id or a Drizzle condition such as eq(jobs.name, …)",
    which,
  );
}
