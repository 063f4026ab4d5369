import { type SQL, sql } from "drizzle-orm";
import { FINISHED } from "../schema/types.js";

/** True of a job that has ended, in whatever way. */
export const HAS_FINISHED: SQL = sql.raw(`(status in ('${FINISHED.join("', '")}'))`);
