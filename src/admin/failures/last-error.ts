// SQL for a job's last error, which is in `job_attempts`.

import { type SQL, sql } from "drizzle-orm";
import type { Tables } from "../../schema/tables.js";
import type { ErrorSummary } from "../types/index.js";

/** True if a row named `job` has had a failed attempt since it was enqueued or retried by hand. */
export const HAS_FAILED_ATTEMPT: SQL = sql`job.failures + job.lost_workers > 0`;

/** An error, followed by its causes and by the members of an AggregateError. */
export type Chain = { name: string; message: string; code?: string; status?: number }[];

/** The `Chain` of an attempt named `last`. */
export const CHAIN: SQL = sql`array(
  select jsonb_strip_nulls(jsonb_build_object(
    'name', coalesce(one ->> 'name', 'Error'), 'code', one ->> 'code', 'status', one -> 'status',
    'message', coalesce(one ->> 'message', '')
  ))
  from jsonb_path_query(last.error, 'strict $.** ? (@.type() == "object")') as one
)`;

/** The `Chain` of the last failed attempt of a row named `job`, or null. */
export function lastError(tables: Tables): SQL {
  return lastFailure(tables, CHAIN);
}

export function summaryOf(chain: Chain | null): ErrorSummary | null {
  const [error, ...causes] = chain ?? [];
  const cause = causes.at(-1);
  return error ? { ...error, ...(cause && { cause }) } : null;
}

/**
 * A subquery for the last failed attempt of a row named `job`. The attempt is named `last`. A job
 * that was retried by hand has no such attempt until it fails again.
 */
export function lastFailure({ jobAttempts }: Tables, columns: SQL): SQL {
  return sql`(
    select ${columns} from ${jobAttempts} as last
    where last.job_id = job.id and ${HAS_FAILED_ATTEMPT}
    order by last.attempt desc
    limit 1
  )`;
}
