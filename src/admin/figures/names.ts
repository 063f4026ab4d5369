import { sql } from "drizzle-orm";
import { namesOf } from "../../core/manage/names.js";
import { millis } from "../../db/sql/params.js";
import type { Context } from "../context.js";
import { readRow } from "../read.js";

export { namesOf };

/** The database's clock, and the names whose history to read: `only`, or else all. */
export function historyNames(
  { db, tables }: Context,
  only: string | undefined,
): Promise<{ now: number; names: string[] }> {
  const names = only === undefined ? namesOf(tables, "finished") : sql`(select ${only}::text)`;
  return readRow(db, sql`select ${millis(tables.now)} as now, array${names} as names`);
}
