import { type SQL, sql } from "drizzle-orm";
import { wakeWorkers } from "../../core/notify.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import type { Tables } from "../../schema/tables.js";
import { ELIGIBLE } from "./bulk.js";

/** Ends the delay or backoff of the jobs that match, and gives their number. */
export function runNow(db: Handle, tables: Tables, condition: SQL): Promise<number> {
  return executeJson(
    db,
    sql`
      with hurried as (
        update ${tables.jobs} as job set run_at = ${tables.begun}
        where (${condition}) and ${ELIGIBLE.runNow(tables)}
        returning job.name
      )
      select count(*)::text as json, ${wakeWorkers(tables, sql`hurried`)} from hurried`,
  );
}
