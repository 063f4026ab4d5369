import { type SQL, sql } from "drizzle-orm";
import type { Tables } from "../../schema/tables.js";

/** The last error of a job named `job`, if it has failed for good. */
export function finalError({ jobAttempts }: Tables): SQL {
  return sql`(
    select error from ${jobAttempts}
    where job_id = job.id and job.status = 'failed'
    order by attempt desc
    limit 1
  )`;
}

/**
 * True if the latest run of a job named `job` went wrong. A snooze gives its attempt's number back, so
 * only the time of the start tells a snoozed run from the failed one before it.
 */
export function lastRunFailed({ jobAttempts }: Tables): SQL {
  return sql`(
    select started_at is not distinct from job.locked_at from ${jobAttempts}
    where job_id = job.id
    order by attempt desc
    limit 1
  )`;
}
