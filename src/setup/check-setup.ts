// What a worker checks once, before its first job. Each of these setups would otherwise go wrong
// in silence or much later: strangers add jobs, the worker sees none, an outcome cannot be stored.
// States that can pass, such as a read-only database during a failover, are no reason to refuse.
import { getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgColumn, PgTable } from "drizzle-orm/pg-core";
import { execute } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { JobsError } from "../errors.js";
import type { Tables } from "../schema/tables.js";
import { readSetup, workerTables } from "./catalog.js";
import { exposedTables } from "./exposure.js";
import { cannotGiveWay } from "./giving-way.js";
import { missingGrants } from "./grants.js";
import { brokenKeys } from "./keys.js";
import type { Problem } from "./problem.js";
import { hiddenRows } from "./row-security.js";

/**
 * Fails with MISSING_MIGRATION, or with UNSAFE_SETUP and each problem's mend. Otherwise it gives the
 * warnings for the log. It takes two statements.
 */
export async function checkSetup(db: Handle, tables: Tables): Promise<string[]> {
  const setup = await readSetup(db, tables);
  const shutOut = [...missingGrants(setup), ...hiddenRows(setup)];
  // A role that is shut out would only get Postgres's "permission denied" here, with no mend.
  if (shutOut.length === 0) await checkColumns(db, tables);

  const problems = [...exposedTables(setup), ...shutOut, ...brokenKeys(setup)];
  if (problems.length === 0) return cannotGiveWay(setup).map(asWarning);
  const lines = ["The worker did not start, because of how the database is set up."];
  throw new JobsError("UNSAFE_SETUP", [...lines, ...problems.flatMap(linesOf)].join("\n"));
}

// The log ends each line with a full stop of its own.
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
  // The app's own columns too, since claims read them.
  const probe = (table: PgTable): SQL =>
    sql`exists (select ${sql.join(Object.values(getTableColumns(table)), sql`, `)} from ${table} where false)`;
  await execute(db, sql`select ${sql.join(workerTables(tables).map(probe), sql`, `)}`);
}
