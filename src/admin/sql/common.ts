import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { NO_SORT } from "../../db/planner.js";
import type { JobStatus } from "../../schema/types.js";

/** Milliseconds since 1970. JSON spells an infinite time as text. */
export type Time = number | string;

/**
 * Runs a read as `executeJson` does, but never through Postgres's JIT compiler, which would spend
 * most of a second on a statement that runs in ten milliseconds.
 *
 * JIT goes by estimated cost, and `set local jit` would need a transaction, which some drivers
 * lack. The first branch promises a billion rows and yields none, so the limit of one row cuts the
 * estimate to nearly nothing.
 */
export function read<Value>(db: Handle, statement: SQL): Promise<Value> {
  return executeJson(
    db,
    sql`
      select null::text as json from generate_series(1, 1000000000) where (select false)
      union all
      (select json from (${statement} offset 0) as answer)
      limit 1`,
  );
}

export function ms(time: SQL): SQL {
  return sql`1000 * date_part('epoch', ${time})`;
}

export function timeAt(ms: number): SQL {
  return sql`to_timestamp(${ms}::float8 / 1000)`;
}

/** The rows of a query as a JSON array, in their order. */
export function rowsOf(query: SQL): SQL {
  return sql`to_json(array(select to_json(found) from (${query}) as found))`;
}

/** Each status of a row named `job`, spelt so that one of the partial indexes fits. */
export const IN_STATUS: Record<JobStatus, SQL> = {
  pending: sql`job.status = 'pending'`,
  processing: sql`job.status = 'processing'`,
  waiting: sql`((job.status = 'waiting' and job.fifo_key is not null) or (job.status = 'waiting' and job.blocked_by is not null))`,
  completed: sql`(job.status = 'completed' and job.finished_at is not null)`,
  failed: sql`(job.status = 'failed' and job.finished_at is not null)`,
  cancelled: sql`(job.status = 'cancelled' and job.finished_at is not null)`,
};

export const FINISHED: readonly JobStatus[] = ["completed", "failed", "cancelled"];
export const IS_FINISHED: SQL = sql`job.finished_at is not null`;

/** The names in the pending or the finished index, at one probe each. */
export function namesWhere(jobs: PgTable, indexed: SQL): SQL {
  const first = (after: SQL): SQL =>
    sql`(select job.name from ${jobs} as job, ${NO_SORT} where ${indexed} ${after} order by job.name limit 1)`;
  return sql`(
    with recursive hop(name) as (
      select ${first(sql``)}
      union all
      select ${first(sql`and job.name > hop.name`)} from hop where hop.name is not null
    )
    select name from hop where name is not null
  )`;
}
