// The checks that a worker makes once, before its first job. Each setup that they refuse would
// otherwise go wrong silently or much later: strangers could add jobs, the worker would see no
// jobs, or an outcome could not be stored. Temporary states, such as a read-only database during a
// failover, are no reason to refuse.
import { getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgColumn, PgTable } from "drizzle-orm/pg-core";
import { execute } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { JobsError } from "../errors.js";
import type { Tables } from "../schema/tables.js";
import { readSetup, workerTables } from "./catalog.js";
import { cannotBreakDeadlocks } from "./deadlocks.js";
import { exposedTables } from "./exposure.js";
import { missingGrants } from "./grants.js";
import { brokenKeys } from "./keys.js";
import type { Problem } from "./problem.js";
import { hiddenRows } from "./row-security.js";

/**
 * Throws MISSING_MIGRATION, or UNSAFE_SETUP with the fix for each problem. Otherwise it returns the
 * warnings to log. It sends two statements.
 */
export async function checkSetup(db: Handle, tables: Tables): Promise<string[]> {
  const setup = await readSetup(db, tables);
  const shutOut = [...missingGrants(setup), ...hiddenRows(setup)];
  // For a role without access, this would only throw Postgres's "permission denied", which does not
  // say how to fix it.
  if (shutOut.length === 0) await checkColumns(db, tables);

  const problems = [...exposedTables(setup), ...shutOut, ...brokenKeys(setup)];
  if (problems.length === 0) return cannotBreakDeadlocks(setup).map(asWarning);
  const lines = ["The worker did not start, because of how the database is set up."];
  throw new JobsError("UNSAFE_SETUP", [...lines, ...problems.flatMap(linesOf)].join("\n"));
}

// The last full stop is cut off, because the log adds its own.
function asWarning({ summary, advice, fix }: Problem): string {
  return `${summary} ${advice}${fix ? ` Run \`${fix}\`.` : ""}`.slice(0, -1);
}

function linesOf({ summary, advice, fix }: Problem): string[] {
  return [`- ${summary} ${advice}`, ...(fix ? [`    ${fix}`] : [])];
}

/** A table's columns, less those that the app added. */
export function ownColumns(tables: Tables, table: PgTable): PgColumn[] {
  return Object.entries(getTableColumns(table))
    .filter(([key]) => table !== tables.jobs || !tables.appColumns.has(key))
    .map(([, column]) => column);
}

async function checkColumns(db: Handle, tables: Tables): Promise<void> {
  // The app's own columns are probed too, because claims read them.
  const probe = (table: PgTable): SQL =>
    sql`exists (select ${sql.join(Object.values(getTableColumns(table)), sql`, `)} from ${table} where false)`;
  await execute(db, sql`select ${sql.join(workerTables(tables).map(probe), sql`, `)}`);
}
