import { getTableColumns, type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { execute } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";

/** Fails with MISSING_MIGRATION unless every table and column that a worker uses exists. */
export async function checkSchema(db: Handle, tables: Tables): Promise<void> {
  const probe = (table: PgTable): SQL => {
    const columns = Object.entries(getTableColumns(table))
      .filter(([key]) => table !== tables.jobs || !tables.appColumns.has(key))
      .map(([, column]) => column);
    return sql`exists (select ${sql.join(columns, sql`, `)} from ${table} where false)`;
  };
  const { jobs, jobAttempts, jobLimits, jobSchedules } = tables;
  const probes = [jobs, jobAttempts, jobLimits, jobSchedules].map(probe);
  await execute(db, sql`select ${sql.join(probes, sql`, `)}`);
}
