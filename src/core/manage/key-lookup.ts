// Lets Postgres use an index for the condition of an app's send, cancel or retry.
//
// The indexes of `jobs` are partial, and Postgres uses one only for a statement that repeats its predicate. So
// the app's condition gets a list of alternatives, each of which fits one index. Together they cover every job
// that the statement could change, whatever the condition says. The columns that the condition names choose
// the list, so a wrong guess costs only time.
import { Column, getTableColumns, is, or, SQL, StringChunk, sql } from "drizzle-orm";
import type { Tables } from "../../schema/tables.js";
import { namesOf } from "./names.js";

export type Change = "send" | "cancel" | "retry";

const PENDING: SQL = sql`status = 'pending'`;
const PROCESSING: SQL = sql`status = 'processing'`;
const WAITING: SQL[] = [
  sql`(status = 'waiting' and fifo_key is not null)`,
  sql`(status = 'waiting' and blocked_by is not null)`,
];
// This fits two indexes. Postgres reads either the holders of all keys, or the failed jobs of the name.
const BLOCKING: SQL = sql`status = 'failed' and block_on_failure and fifo_key is not null and finished_at is not null`;

/** Gives a condition that matches the same jobs for this change, and that Postgres can find through indexes. */
export function withIndexes(tables: Tables, change: Change, condition: SQL): SQL {
  const named = new Set(columnsIn(tables, condition));
  const ownIndex = ["id", "dj_caller", ...[...tables.appColumns.values()].map(({ name }) => name)];
  if (ownIndex.some((column) => named.has(column))) return condition;

  const alternatives =
    change === "retry" ? toRetry(tables, named) : toReach(tables, named, change === "cancel");
  return sql`(${condition}) and ${or(...alternatives)}`;
}

/** No index has the keys of finished jobs, so this reads all failed and cancelled jobs of the name. */
function toRetry(tables: Tables, named: Set<string>): SQL[] {
  return [finished(tables, named, sql`status in ('failed', 'cancelled')`)];
}

/** The unfinished jobs, and for a cancel the failed ones that block a `fifoKey`. */
function toReach(tables: Tables, named: Set<string>, withBlocking: boolean): SQL[] {
  const blocking = (names?: SQL): SQL[] => (withBlocking ? [sql`(${BLOCKING} ${names})`] : []);

  if (named.has("unique_key")) {
    // A job that was made pending again by hand may still have its `finished_at`.
    const revived = finished(tables, named, sql`status in ('pending', 'processing', 'waiting')`);
    return [sql`finished_at is null`, revived, ...blocking()];
  }
  if (named.has("fifo_key"))
    return [sql`status in ('pending', 'processing')`, sql`status = 'waiting'`, ...blocking()];
  if (named.has("limit_key")) {
    // Names in any status count, since a job's status can change while a cancel waits for its row.
    const everyName = sql`${namesOf(tables, "pending")} union ${namesOf(tables, "finished")}
      union select name from ${tables.jobs} where ${or(PROCESSING, ...WAITING)}`;
    const names = ofNames(named, everyName);
    return [sql`(status || '' = 'pending' ${names})`, PROCESSING, ...WAITING, ...blocking(names)];
  }
  return [PENDING, PROCESSING, ...WAITING, ...blocking()];
}

function finished(tables: Tables, named: Set<string>, status: SQL): SQL {
  return sql`(${status} and finished_at is not null ${ofNames(named, namesOf(tables, "finished"))})`;
}

/** An index that starts with the name has to be probed for each name, unless the condition gives one. */
function ofNames(named: Set<string>, names: SQL): SQL | undefined {
  return named.has("name") ? undefined : sql`and name = any(array(${names}))`;
}

/** The columns of `jobs` in a condition, among the other words of any SQL that was written by hand. */
function columnsIn(tables: Tables, chunk: unknown): string[] {
  if (is(chunk, SQL)) return chunk.queryChunks.flatMap((part) => columnsIn(tables, part));
  if (is(chunk, StringChunk)) {
    const text = String(chunk.value); // an array of strings before Drizzle 1.0
    return text.replace(/'[^']*'/g, "").match(/\w+/g) ?? [];
  }
  return is(chunk, Column) && isOnJobs(tables, chunk) ? [chunk.name] : [];
}

function isOnJobs({ jobs }: Tables, column: Column): boolean {
  return Object.values(getTableColumns(jobs)).includes(column as never);
}
