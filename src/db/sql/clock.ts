import { sql } from "drizzle-orm";
import type { Tables } from "../../schema/tables.js";
import { executeJson } from "../execute.js";
import type { Handle } from "../handle.js";
import { millis } from "./params.js";

/** The database's clock, in milliseconds since 1970. */
export function readClock(db: Handle, { now }: Tables): Promise<number> {
  return executeJson(db, sql`select (${millis(now)})::text as json`);
}
