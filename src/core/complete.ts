import { type SQL, sql } from "drizzle-orm";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";
import { heldByClaim, type Lease } from "./fence.js";
import { REVIEW_ON_COMPLETION } from "./review.js";

export interface Completion extends Lease {
  /** JSON, if the definition keeps a result. */
  result: string | undefined;
}

/** The names of the leases that a batch completed, or null for all of them. */
export type Completed = string[] | null;

// With the token, because a batch can hold a lost claim of a job beside its next one.
const LEASE_NAME: SQL = sql`job.id || ' ' || job.lease_token`;
const leaseName = ({ id, token }: Lease): string => `${id} ${token}`;

/** Completes jobs, and gives the places in `batch` of those whose lease still held. */
export async function complete(
  db: Handle,
  tables: Tables,
  batch: readonly Completion[],
): Promise<number[]> {
  const completed = await executeJson<Completed>(
    db,
    sql`
      with held as materialized (${heldByClaim(tables.jobs, batch)}),
      completed as (${completeHeld(tables, batch, REVIEW_ON_COMPLETION)})
      select coalesce(${listCompleted(batch)}::text, 'null') as json`,
  );
  return placesOf(batch, completed);
}

/** Completes the rows that the CTE `held` has locked, and leaves this mark on each. */
export function completeHeld(tables: Tables, batch: readonly Completion[], mark: SQL): SQL {
  const results = batch
    .filter(({ result }) => result !== undefined)
    .map((job) => `"${leaseName(job)}":${job.result}`);
  const result =
    results.length > 0
      ? sql`(select ${`{${results.join(",")}}`}::text::jsonb) -> (${LEASE_NAME})`
      : sql`null`;
  return sql`
    update ${tables.jobs} as job
    set ${completion(tables, result)}, to_review = ${mark}
    where job.ctid = any(array(select address from held))
    returning job.id, job.lease_token, job.fifo_key, job.to_review`;
}

/** `Completed` as JSON, from the CTE `completed`. */
export function listCompleted(batch: readonly Completion[]): SQL {
  return sql`case when (select count(*) from completed) < ${batch.length}::int
    then to_json(array(select ${LEASE_NAME} from completed as job)) end`;
}

export function placesOf(batch: readonly Completion[], completed: Completed): number[] {
  if (!completed) return batch.map((_, place) => place);
  const names = new Set(completed);
  return batch.flatMap((lease, place) => (names.has(leaseName(lease)) ? place : []));
}

/**
 * Completes one job, waiting for its row if need be, and gives true if the lease still held.
 *
 * A transaction that cancels all of an order's jobs may catch the very job that it completes.
 * The completion wins then, or that job could never finish.
 */
export async function completeOne(
  db: Handle,
  tables: Tables,
  { id, token, result }: Completion,
): Promise<boolean> {
  const rows = await execute(
    db,
    sql`
      update ${tables.jobs} as job
      set ${completion(tables, sql`${result ?? null}::text::jsonb`)}, to_review = ${REVIEW_ON_COMPLETION}
      where job.id = ${id}::bigint and job.lease_token = ${token}::uuid
        and (job.status || '' = 'processing'
          or job.status = 'cancelled' and job.xmin = pg_current_xact_id()::xid)
      returning 1`,
  );
  return rows.length > 0;
}

function completion({ now }: Tables, result: SQL): SQL {
  return sql`status = 'completed', result = ${result}, finished_at = ${now}, locked_until = null`;
}
