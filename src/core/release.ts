import { sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { lines, plus } from "../db/params.js";
import type { Tables } from "../schema/tables.js";
import { ACCEPTED, held, type Lease } from "./fence.js";
import { wakeWorkers } from "./notify.js";

export interface Release extends Lease {
  /** Milliseconds to snooze, or null to hand the job back to its old place in line. */
  snooze: number | null;
}

/** Makes jobs pending again with no attempt spent, and gives the places of those accepted. */
export function release(db: Handle, tables: Tables, batch: readonly Release[]): Promise<number[]> {
  const { jobs, now } = tables;
  const delay = lines(batch.map((job) => String(job.snooze ?? "")));
  return executeJson(
    db,
    sql`
      with held as materialized (${held(jobs, batch, "skip", { delay })}),
      released as (
        update ${jobs} as job
        set status = 'pending',
            attempt = job.attempt - 1,
            run_at = coalesce(${plus(now, sql`held.delay`)}, job.run_at),
            locked_until = null
        from held
        where job.id = held.id
        returning job.name, held.n
      )
      select ${ACCEPTED}, ${wakeWorkers(tables, sql`released`)} from released`,
  );
}
