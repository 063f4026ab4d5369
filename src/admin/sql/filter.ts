import { type SQL, sql } from "drizzle-orm";
import { array, jsonb, plus } from "../../db/params.js";
import type { Tables } from "../../schema/tables.js";
import { JOB_STATUSES, type JobStatus } from "../../schema/types.js";
import { FINISHED, IN_STATUS, IS_FINISHED, namesWhere } from "./common.js";

/** A checked filter. A job has to match every part that is given. */
export interface Filter {
  name?: string | undefined;
  statuses?: readonly JobStatus[] | undefined;
  ids?: readonly number[] | undefined;
  /** The app's columns by SQL name, with values as Postgres reads them from JSON. */
  columns: [name: string, value: unknown][];
  error?: string | undefined;
  olderThan?: number | undefined;
  maxId?: number | undefined;
}

/** A word with a digit in it is most likely an id, which should not split a group. */
const WORD_WITH_DIGIT = "[a-zA-Z_-]*[0-9][a-zA-Z0-9_-]*";

/** What errors of one kind have in common, as a short key. */
export function errorKey(error: SQL): SQL {
  return sql`to_hex(hashtextextended(concat_ws(' ',
    ${error} ->> 'name', ${error} ->> 'code',
    regexp_replace(left(${error} ->> 'message', 200), ${WORD_WITH_DIGIT}::text, '0', 'g')
  ), 0))`;
}

/** The last failed attempt of a row named `job`, unless the job was retried by hand since. */
export function lastFailure({ jobAttempts }: Tables, columns: SQL): SQL {
  return sql`(
    select ${columns} from ${jobAttempts} as last
    where last.job_id = job.id and job.failures + job.lost_workers > 0
    order by last.attempt desc
    limit 1
  )`;
}

/** True if the filter names jobs by id or by one of the app's columns, which have indexes. */
export function isPinned({ ids, columns }: Filter): boolean {
  return ids !== undefined || columns.some(([, value]) => value !== null);
}

/** Spelt so that no index on status fits, for a query that has a better one. */
export function hasStatus(statuses: readonly JobStatus[]): SQL {
  return sql`${jsonb(statuses)} ? status`;
}

/** The filter as a condition on a row named `job`. */
export function matches(tables: Tables, filter: Filter): SQL {
  const { name, statuses = JOB_STATUSES, olderThan } = filter;
  const ofName = name === undefined ? undefined : sql`job.name = ${name}::text`;
  if (isPinned(filter)) return all([ofName, hasStatus(statuses), rest(tables, filter)]);
  if (!ofName && !filter.statuses && olderThan === undefined) return rest(tables, filter);

  // One branch for each index, so that a rare name or status needs no walk through the table.
  const finishedName = ofName ?? sql`job.name = any(array${namesWhere(tables.jobs, IS_FINISHED)})`;
  const branches = statuses.flatMap((status) => {
    if (FINISHED.includes(status)) return all([IN_STATUS[status], finishedName]);
    return olderThan === undefined ? IN_STATUS[status] : [];
  });
  return all([ofName, anyOf(branches), rest(tables, filter)]);
}

/** The parts of the filter other than name and status. */
export function rest(tables: Tables, { ids, columns, error, olderThan, maxId }: Filter): SQL {
  const { jobs, now } = tables;
  return all([
    ids && sql`job.id = any(${array("bigint", ids)}::bigint[])`,
    ...columns.map(([name, value]) => {
      const column = sql.identifier(name);
      if (value === null) return sql`job.${column} is null`;
      // Through the table's row type, which reads the value as the column's own type.
      return sql`job.${column} = (select ${column} from jsonb_populate_record(null::${jobs}, ${jsonb({ [name]: value })}))`;
    }),
    error === undefined
      ? undefined
      : sql`job.failures + job.lost_workers > 0
          and ${lastFailure(tables, errorKey(sql`last.error`))} = ${error}::text`,
    olderThan === undefined ? undefined : sql`job.finished_at <= ${plus(now, -olderThan)}`,
    maxId === undefined ? undefined : sql`job.id <= ${maxId}::bigint`,
  ]);
}

function all(conditions: (SQL | undefined)[]): SQL {
  return sql`(${sql.join([sql`true`, ...conditions.filter((part) => part !== undefined)], sql` and `)})`;
}

function anyOf(conditions: SQL[]): SQL {
  return sql`(${sql.join([sql`false`, ...conditions], sql` or `)})`;
}
