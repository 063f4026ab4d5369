import { sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { array } from "../../db/params.js";
import type { Tables } from "../../schema/tables.js";
import type { ErrorRecord, JobStatus } from "../../schema/types.js";

export interface JobResult {
  id: number;
  name: string;
  /** JSON, or null if the job kept no result. */
  result: string | null;
}

export interface JobState extends JobResult {
  status: JobStatus;
  /** JSON. */
  progress: string | null;
  /** The last error of a job that failed for good. */
  error: ErrorRecord | null;
}

/** How these jobs stand. One that does not exist is left out. */
export function readStates(
  db: Handle,
  { jobs, jobAttempts }: Tables,
  ids: number[],
): Promise<JobState[]> {
  return executeJson(
    db,
    sql`
      select coalesce(json_agg(state), '[]')::text as json
      from (
        select job.id, job.name, job.status, job.result::text, job.progress::text, (
          select error from ${jobAttempts}
          where job_id = job.id and job.status = 'failed'
          order by attempt desc
          limit 1
        ) as error
        from ${jobs} as job
        where job.id = any(${array("bigint", ids)}::bigint[])
      ) as state`,
  );
}

/** A job's parents in the order of its `dependsOn`, or only those of one name. */
export function readParents(
  db: Handle,
  { jobs }: Tables,
  id: number,
  name: string | undefined,
): Promise<JobResult[]> {
  return executeJson(
    db,
    sql`
      select coalesce(json_agg(parent order by listed.n), '[]')::text as json
      from unnest((select depends_on from ${jobs} where id = ${id}::bigint))
        with ordinality as listed(id, n),
      lateral (
        select job.id, job.name, job.result::text from ${jobs} as job where job.id = listed.id
        offset 0
      ) as parent
      where ${name === undefined ? sql`true` : sql`parent.name = ${name}::text`}`,
  );
}
