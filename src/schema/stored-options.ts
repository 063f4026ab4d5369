// SQL for a key of `dj_options` that the workflows, `watch` and the admin API all read.
import { type SQL, sql } from "drizzle-orm";

/** The position of a job's last chunk from before its latest restart, or NULL. It names no table. */
export const LAST_CHUNK_BEFORE_RESTART: SQL = sql`(dj_options ->> 'chunksAfter')::bigint`;
