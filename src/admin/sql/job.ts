import { type SQL, sql } from "drizzle-orm";
import { notPaused } from "../../core/pause.js";
import type { Handle } from "../../db/handle.js";
import { NO_SORT } from "../../db/planner.js";
import type { Usage } from "../../features/limits/usage.js";
import { HOLDS_FIFO_KEY, LIMITED_RUNNING } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import type { AttemptOutcome, ErrorRecord, JobStatus } from "../../schema/types.js";
import { type Action, ELIGIBLE } from "./bulk.js";
import { ms, read, rowsOf, type Time } from "./common.js";
import { type SummaryRow, summary } from "./list.js";

/** Of attempts, of parents and of children. */
const MAX_RELATED = 100;

export interface Relative {
  id: number;
  name: string;
  status: JobStatus;
}

export interface JobRow extends SummaryRow {
  now: number;
  /** These four are JSON. */
  payload: string;
  result: string | null;
  progress: string | null;
  steps: string | null;
  maxAttempts: number | null;
  failures: number;
  lostWorkers: number;
  lockedUntil: Time | null;
  tickAt: Time | null;
  uniqueKey: string | null;
  fifoKey: string | null;
  limitKey: string | null;
  attempts: {
    attempt: number;
    outcome: AttemptOutcome;
    error: ErrorRecord;
    startedAt: Time | null;
    finishedAt: Time;
  }[];
  parents: Relative[];
  parentCount: number;
  children: Relative[];
  childCount: number;
  can: Record<Action, boolean>;
  paused: boolean;
  /** The job that holds this one's `fifoKey`, or else is first in line for it. */
  holder: Relative | null;
  usage: Usage;
  keyUsage: Usage;
}

/** One job with all that bears on it, from one snapshot. */
export function readJob(db: Handle, tables: Tables, id: number): Promise<JobRow | null> {
  const { jobs, jobAttempts, jobLimits, now } = tables;
  const parents = sql`from ${jobs} as other where other.id = any(job.depends_on)`;
  // Materialized, or the limit would tempt the planner into a walk along the primary key.
  const children = sql`select id, name, status from ${jobs} where depends_on @> array[(select ${id}::bigint)]`;
  const usage = (running: SQL, key: SQL): SQL => sql`json_build_object(
    'running', (select count(*) from ${jobs} where ${LIMITED_RUNNING} and name = job.name and ${running}),
    'starts', (select starts from ${jobLimits} where name = job.name and key = ${key})
  )`;
  const can = Object.entries(ELIGIBLE).map(
    ([action, test]) => sql`${action}::text, ${test(tables)}`,
  );

  return read(
    db,
    sql`
      with children as materialized (${children})
      select coalesce((select to_json(found)::text from (
        select ${summary(db, tables)}, ${ms(now)} as now,
          job.payload::text, job.result::text, job.progress::text, job.steps::text,
          job.max_attempts as "maxAttempts",
          job.failures, job.lost_workers as "lostWorkers",
          ${ms(sql`job.locked_until`)} as "lockedUntil", ${ms(sql`job.tick_at`)} as "tickAt",
          job.unique_key as "uniqueKey", job.fifo_key as "fifoKey",
          nullif(job.limit_key, '') as "limitKey",
          ${rowsOf(sql`
            select attempt, outcome, error,
              ${ms(sql`started_at`)} as "startedAt", ${ms(sql`finished_at`)} as "finishedAt"
            from ${jobAttempts} where job_id = job.id
            order by attempt desc
            limit ${MAX_RELATED}::int`)} as attempts,
          ${rowsOf(sql`
            select id, name, status ${parents}
            order by status = 'completed', finished_at is null, id
            limit ${MAX_RELATED}::int`)} as parents,
          (select count(*) ${parents}) as "parentCount",
          ${rowsOf(sql`select * from children order by id limit ${MAX_RELATED}::int`)} as children,
          (select count(*) from children) as "childCount",
          json_build_object(${sql.join(can, sql`, `)}) as can,
          not (${notPaused(tables, sql`job.name`)}) as paused,
          (select to_json(ahead) from (
            (select id, name, status from ${jobs} where ${HOLDS_FIFO_KEY} and fifo_key = job.fifo_key)
            union all
            (select id, name, status from ${jobs}, ${NO_SORT}
             where status = 'waiting' and fifo_key between job.fifo_key and job.fifo_key
             order by fifo_key, id limit 1)
            limit 1
          ) as ahead where ahead.id <> job.id) as holder,
          ${usage(sql`true`, sql`''`)} as usage,
          ${usage(sql`limit_key = job.limit_key`, sql`nullif(job.limit_key, '')`)} as "keyUsage"
        from ${jobs} as job
        where job.id = ${id}::bigint
      ) as found), 'null') as json`,
  );
}
