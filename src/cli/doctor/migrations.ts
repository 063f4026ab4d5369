// Checks that the database has every table and column of the app's schema, and that no migration
// was left half done.

import { getTableColumns, sql } from "drizzle-orm";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { sqlState } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { allTables } from "../../setup/catalog.js";
import { MIGRATE } from "../../setup/problem.js";
import { BUILD_PREFIX } from "../migrate/catalog.js";
import { PROGRESS_SUFFIX } from "../migrate/journal.js";
import { type Check, type Finding, orElseOk } from "./check.js";

const INSUFFICIENT_PRIVILEGE = "42501";

/** Unlike a worker's own check, this includes the table that only the dashboard uses. */
export const migrations: Check = async ({ db, tables }) => {
  const missing: string[] = [];
  for (const table of allTables(tables)) {
    const columns = sql.join(Object.values(getTableColumns(table)), sql`, `);
    await execute(db, sql`select ${columns} from ${table} where false`).catch((error) => {
      // Postgres looks for the columns before it looks at grants, so this refusal means that all are there.
      if (sqlState(error) === INSUFFICIENT_PRIVILEGE) return;
      if (!(error instanceof JobsError && error.code === "MISSING_MIGRATION")) throw error;
      missing.push((error.cause as Error).message);
    });
  }
  const behind: Finding = {
    level: "problem",
    summary: `The database is behind your schema: ${missing.join("; ")}.`,
    advice: "Check that your schema file exports every table from jobTables(), then migrate.",
    fix: MIGRATE,
  };
  const findings = [...(missing.length > 0 ? [behind] : []), ...(await unfinished(db))];
  return orElseOk(findings, "Every table and column is there.");
};

/**
 * Finds what an unfinished `migrate` leaves behind: its scratch table, or an index with an interim
 * name.
 */
async function unfinished(db: Handle): Promise<Finding[]> {
  const traces = await execute(
    db,
    sql`
      select 1 from pg_class
      where relkind = 'i' and starts_with(relname, ${BUILD_PREFIX}::text)
        or relkind = 'r' and right(relname, ${PROGRESS_SUFFIX.length}::int) = ${PROGRESS_SUFFIX}::text
      limit 1`,
  );
  return traces.map(() => ({
    level: "problem",
    summary: "A migration is under way, or was interrupted.",
    advice:
      "Run the command again. It waits for any other run, and goes on where that one stopped.",
    fix: "npx drizzle-jobs migrate",
  }));
}
