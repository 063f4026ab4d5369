import { type SQL, sql } from "drizzle-orm";
import type { Tables } from "../schema/tables.js";

/** A word with a digit in it is most likely an id, which should not split a group. */
const WORD_WITH_DIGIT = "[a-zA-Z_-]*[0-9][a-zA-Z0-9_-]*";

/** A hash that is the same for errors that differ only in numbers and ids. */
export const ERROR_KEY: SQL = sql`to_hex(hashtextextended(concat_ws(' ',
  last.error ->> 'name', last.error ->> 'code',
  regexp_replace(left(last.error ->> 'message', 200), ${WORD_WITH_DIGIT}::text, '0', 'g')
), 0))`;

export const ERROR_SUMMARY: SQL = sql`json_build_object('name', last.error ->> 'name', 'message', last.error ->> 'message')`;

/**
 * A subquery for the last failed attempt of a row named `job`. The attempt is named `last`, as the
 * two expressions above expect. A job that was retried by hand has none until it fails again.
 */
export function lastFailure({ jobAttempts }: Tables, columns: SQL): SQL {
  return sql`(
    select ${columns} from ${jobAttempts} as last
    where last.job_id = job.id and job.failures + job.lost_workers > 0
    order by last.attempt desc
    limit 1
  )`;
}
