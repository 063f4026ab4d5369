import { type SQL, sql } from "drizzle-orm";
import type { Tables } from "../schema/tables.js";

/** The last error of a job named `job`, if it has failed for good. */
export function finalError({ jobAttempts }: Tables): SQL {
  return sql`(
    select error from ${jobAttempts}
    where job_id = job.id and job.status = 'failed'
    order by attempt desc
    limit 1
  )`;
}
