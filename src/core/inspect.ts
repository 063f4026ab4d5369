import { sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";
import type { JobStatus } from "../schema/types.js";
import { type Lease, leaseRows } from "./fence.js";

/**
 * What became of each lease: its job's status, or null if the job has since been recovered,
 * claimed again or deleted. A job keeps its last token, so this also tells whether a write
 * whose reply was lost went through.
 */
export function inspect(
  db: Handle,
  { jobs }: Tables,
  leases: readonly Lease[],
): Promise<(JobStatus | null)[]> {
  return executeJson(
    db,
    sql`
      select json_agg((
        select job.status from ${jobs} as job
        where job.id = lease.id and job.lease_token = lease.token
      ) order by lease.n)::text as json
      from ${leaseRows(leases)}`,
  );
}
