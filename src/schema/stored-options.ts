// The keys of `dj_options` that more than one folder reads, as SQL. `StoredOptions` in types.ts lists all the keys.
import { type SQL, sql } from "drizzle-orm";

/** The position of a job's last chunk from before its latest restart, or NULL. It names no table. */
export const LAST_CHUNK_BEFORE_RESTART: SQL = sql`(dj_options ->> 'chunksAfter')::bigint`;
