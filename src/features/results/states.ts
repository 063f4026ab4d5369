import { sql } from "drizzle-orm";
import { finalError } from "../../core/settle/final-error.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { ErrorRecord, JobStatus } from "../../schema/types.js";

export interface JobState {
  id: number;
  name: string;
  /** JSON, or null if the job kept no result. */
  result: string | null;
  status: JobStatus;
  /** JSON. */
  progress: string | null;
  /** The last error of a job that failed for good. */
  error: ErrorRecord | null;
}

/** Reads the state of each of these jobs. A job that does not exist is left out. */
export function readStates(db: Handle, tables: Tables, ids: number[]): Promise<JobState[]> {
  return executeJson(
    db,
    sql`
      select coalesce(json_agg(state), '[]')::text as json
      from (
        select job.id, job.name, job.status, job.result::text, job.progress::text, ${finalError(tables)} as error
        from ${tables.jobs} as job
        where job.id = ${anyOf(ids)}
      ) as state`,
  );
}
