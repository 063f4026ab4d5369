import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { array, lines } from "../db/params.js";

/** One claim of one job. Every write about that attempt has to show the token. */
export interface Lease {
  id: number;
  token: string;
}

/** A worker's batch skips locked rows and tries them again. A caller with one job waits. */
export type OnLock = "skip" | "wait";

// The status test is spelt so that no partial index fits it, and the primary key is always used.
const FENCE: SQL = sql`job.lease_token = lease.token and job.status || '' = 'processing'`;

/**
 * Selects and locks the jobs that these leases still hold. A row has the job's `id`, the lease's
 * place `n` in the batch, and a column for each array in `values`.
 */
export function held(
  jobs: PgTable,
  leases: readonly Lease[],
  onLock: OnLock,
  values: Record<string, SQL> = {},
): SQL {
  return sql`
    select lease.*
    from ${leaseRows(leases, values)},
    lateral (
      select from ${jobs} as job
      where job.id = lease.id and ${FENCE}
      for no key update ${sql.raw(onLock === "skip" ? "skip locked" : "")}
    ) as locked`;
}

/**
 * The same for thousands of jobs, with one index scan for all those of a claim. It skips locked
 * rows. A row has the job's `address` and `fifo_key`.
 */
export function heldByClaim(jobs: PgTable, leases: readonly Lease[]): SQL {
  const claims = new Map<string, number[]>();
  for (const { id, token } of leases) claims.get(token)?.push(id) ?? claims.set(token, [id]);
  const idLists = lines(Array.from(claims.values(), (ids) => `{${ids.join(",")}}`));
  return sql`
    select locked.*
    from unnest(${array("uuid", [...claims.keys()])}, ${idLists}) as lease(token, ids),
    lateral (
      select job.ctid as address, job.fifo_key
      from ${jobs} as job
      where job.id = any((select lease.ids::bigint[])::bigint[]) and ${FENCE}
      for no key update skip locked
    ) as locked`;
}

export function leaseRows(leases: readonly Lease[], values: Record<string, SQL> = {}): SQL {
  const ids = leases.map((lease) => lease.id);
  const tokens = leases.map((lease) => lease.token);
  const columns = { id: array("bigint", ids), token: array("uuid", tokens), ...values };
  return sql`
    unnest(${sql.join(Object.values(columns), sql`, `)})
    with ordinality as lease(${sql.raw(Object.keys(columns).join(", "))}, n)`;
}

/** The places of the accepted leases, from 0, as JSON. */
export const ACCEPTED: SQL = sql`coalesce(json_agg(n - 1), '[]')::text as json`;
