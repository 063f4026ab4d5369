// A page goes on from the last row of the page before, so rows that come and go shift nothing.
import { type SQL, sql } from "drizzle-orm";
import { millis } from "../db/params.js";
import { invalid, wholeNumber } from "../options.js";
import type { Context } from "./context.js";
import { explainBadValue } from "./filter.js";
import { type Raw, readRow, rowsOf, toDate, withDates } from "./read.js";
import type { PageOptions } from "./types.js";

/** The two values that a list is ordered by. They are joined by a NUL, which neither can hold. */
export type Cursor = [string, string];

/** `query` gives `limit` rows from `after` on, each with its place in the list as `cursor`. */
export async function readPage<Row>(
  { db, tables }: Context,
  where: string,
  options: PageOptions,
  query: (limit: number, after: Cursor | undefined) => SQL,
): Promise<{ now: Date; rows: Row[]; next: string | undefined }> {
  const limit = wholeNumber(`${where}: limit`, options.limit ?? 50, 1, 1_000);
  const after = options.after === undefined ? undefined : parseCursor(where, options.after);

  // The extra row tells whether there is a next page.
  const { now, rows } = await readRow<{ now: number; rows: { cursor: Cursor }[] }>(
    db,
    sql`select ${millis(tables.now)} as now, ${rowsOf(query(limit + 1, after))} as rows`,
  ).catch(explainBadValue(where));
  const last = rows.length > limit ? rows[limit - 1] : undefined;
  return {
    now: toDate(now),
    rows: rows.slice(0, limit).map(({ cursor: _, ...row }) => withDates(row as Raw<Row>)),
    next: last && Buffer.from(last.cursor.join("\0")).toString("base64url"),
  };
}

function parseCursor(where: string, text: string): Cursor {
  const parts = Buffer.from(String(text), "base64url").toString().split("\0");
  if (parts.length === 2) return parts as Cursor;
  throw invalid(`${where}: after`, "the `next` of the page before", text);
}
