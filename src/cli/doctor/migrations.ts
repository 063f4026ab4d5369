import { getTableColumns, sql } from "drizzle-orm";
import { allTables } from "../../core/setup/catalog.js";
import { MIGRATE } from "../../core/setup/problem.js";
import { execute } from "../../db/execute.js";
import { sqlState } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { type Check, type Finding, orElseOk } from "./check.js";

const INSUFFICIENT_PRIVILEGE = "42501";

/** Unlike a worker's own check, this one includes the table that only the dashboard uses. */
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
  return orElseOk(missing.length > 0 ? [behind] : [], "Every table and column is there.");
};
