// Keyset pagination for the admin's lists. A page starts after a row of the neighbouring page, and
// not at an offset, so rows that come and go do not shift it.
import { type SQL, sql } from "drizzle-orm";
import { millis } from "../../db/sql/params.js";
import { JobsError } from "../../errors.js";
import { invalid, wholeNumber } from "../../options.js";
import type { Context } from "../context.js";
import { readRow, rowsOf, toDate } from "../read.js";
import type { PageOptions } from "../types/index.js";

/**
 * The two values that a list is ordered by. For the caller they are joined by a NUL, which neither
 * can contain.
 */
export type Cursor = [string, string];

/** `limit` rows from beyond `cursor` on, in the list's order or against it. */
export interface PageRequest {
  limit: number;
  cursor: Cursor | undefined;
  backwards: boolean;
}

interface Page<Row> {
  now: Date;
  rows: Row[];
  next: string | undefined;
  previous: string | undefined;
}

/** How many rows to read at a time, when `keeps` may drop most of them. */
const ROWS_PER_FILTERED_READ = 1_000;

/**
 * Reads one page. `query` has to return each row's place in the list as `cursor`. `keeps` drops
 * rows by a test that SQL cannot make.
 */
export async function readPage<Row>(
  { db, tables, sampleSize }: Context,
  where: string,
  { limit: given = 50, after, before }: PageOptions,
  query: (request: PageRequest) => SQL,
  keeps?: (row: Row) => boolean,
): Promise<Page<Row>> {
  const limit = wholeNumber(`${where}: limit`, given, 1, 1_000);
  if (after !== undefined && before !== undefined)
    throw new JobsError("INVALID_OPTION", `${where}: give after or before, not both.`);
  const from = before ?? after;
  const backwards = before !== undefined;
  let cursor = from === undefined ? undefined : parseCursor(where, from);

  // The extra row tells whether there is a further page.
  const size = keeps ? ROWS_PER_FILTERED_READ : limit + 1;
  const found: (Row & { cursor: Cursor })[] = [];
  let now: number;
  let rowsRead = 0;
  do {
    const read = await readRow<{ now: number; rows: typeof found }>(
      db,
      sql`select ${millis(tables.now)} as now, ${rowsOf(query({ limit: size, cursor, backwards }))} as rows`,
    );
    found.push(...read.rows.filter((row) => keeps?.(row) ?? true));
    now = read.now;
    rowsRead += size;
    cursor = read.rows[size - 1]?.cursor;
  } while (cursor && found.length <= limit && rowsRead < sampleSize);

  // If `keeps` dropped so many rows that the reading stopped early, the page is short, and the next
  // page continues from the last row that was read.
  const further = encode(found.length > limit ? found[limit - 1]?.cursor : cursor);
  const back = from === undefined ? undefined : encode(found[0]?.cursor);
  const rows = found.slice(0, limit).map(({ cursor: _, ...row }) => row as Row);
  return backwards
    ? { now: toDate(now), rows: rows.reverse(), next: back, previous: further }
    : { now: toDate(now), rows, next: further, previous: back };
}

function encode(cursor: Cursor | undefined): string | undefined {
  return cursor && Buffer.from(cursor.join("\0")).toString("base64url");
}

function parseCursor(where: string, text: string): Cursor {
  const parts = Buffer.from(String(text), "base64url").toString().split("\0");
  if (parts.length === 2) return parts as Cursor;
  throw invalid(`${where}: the cursor`, "from the page before or after", text);
}
