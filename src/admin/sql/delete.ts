import { type SQL, sql } from "drizzle-orm";
import type { Handle } from "../../db/handle.js";
import { deleteUnneeded } from "../../features/retention/prune.js";
import type { Tables } from "../../schema/tables.js";
import { ELIGIBLE } from "./bulk.js";

/** Deletes the jobs that match, unless they run, are needed or are locked, and gives their number. */
export function deleteJobs(db: Handle, tables: Tables, condition: SQL): Promise<number> {
  return deleteUnneeded(
    db,
    tables,
    sql`
      select job.ctid as address from ${tables.jobs} as job
      where (${condition}) and ${ELIGIBLE.delete(tables)}
      for update skip locked`,
  );
}
