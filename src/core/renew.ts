import { sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { lines, plus } from "../db/params.js";
import type { Tables } from "../schema/tables.js";
import { ACCEPTED, held, type Lease, type OnLock } from "./fence.js";

export interface Renewal extends Lease {
  /** Clears `claimed_ahead`, so that losing this job goes on its record. */
  started: boolean;
}

/** Extends leases to `lease` milliseconds from now, and gives the places of those accepted. */
export function renew(
  db: Handle,
  { jobs, now }: Tables,
  batch: readonly Renewal[],
  lease: number,
  onLock: OnLock,
): Promise<number[]> {
  const started = lines(batch.map((renewal) => String(renewal.started)));
  return executeJson(
    db,
    sql`
      with held as materialized (${held(jobs, batch, onLock, { started })}),
      renewed as (
        update ${jobs} as job
        set locked_until = ${plus(now, lease)},
            claimed_ahead = job.claimed_ahead and not held.started::boolean
        from held
        where job.id = held.id
        returning held.n
      )
      select ${ACCEPTED} from renewed`,
  );
}
