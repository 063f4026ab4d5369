// A transaction's last write can travel with its COMMIT. The worker then has no chance to look at the write's
// answer first, so the write itself has to keep the COMMIT from running if it did not change what it should.
import { type SQL, sql } from "drizzle-orm";
import type { Handle } from "../handle.js";

/**
 * Runs `write`, which has to send one statement with `failUnless` in it, and commits. It gives undefined
 * if that statement failed through `failUnless` or was no longer prepared. The transaction is then still
 * open, as it was before.
 */
export type LastWrite = <T>(write: (db: Handle) => Promise<T>) => Promise<T | undefined>;

/** Plain SQL has no RAISE, so this text is cast to a number. The server logs it. */
export const MISSED = "drizzle-jobs found the job locked or gone, and looks again";

/** An item for a select list, which fails the statement if `passed` is false. */
export function failUnless(passed: SQL): SQL {
  return sql`(case when not (${passed}) then '${sql.raw(MISSED)}' end)::int as failed`;
}
