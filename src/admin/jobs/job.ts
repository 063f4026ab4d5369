// Implements `admin.get` and `admin.trace`, which read one job with everything related to it.

import { type SQL, sql } from "drizzle-orm";
import { specOf } from "../../core/define/registry.js";
import { millis } from "../../db/sql/params.js";
import { fromJsonToShow } from "../../payloads/json.js";
import { FEW_PARENTS, MANY_PARENTS } from "../../schema/indexes.js";
import { JOB_STATUSES } from "../../schema/types.js";
import { RULES } from "../changes/actions.js";
import type { Context } from "../context.js";
import { type Obstacles, obstaclesOf, parentsOf, waitReasons } from "../diagnosis/wait-reasons.js";
import { readWorkers } from "../diagnosis/workers.js";
import { type Chain, summaryOf } from "../failures/last-error.js";
import { jobId } from "../filters/filter.js";
import { type Raw, readRows, rowsOf, toDate, withDates } from "../read.js";
import type { FailedAttempt, JobDetails, Trace, TraceOptions } from "../types/index.js";
import { readCalls } from "./calls.js";
import { summaryColumns } from "./list.js";
import { readTrace, type TraceRow, traceOf } from "./trace.js";
import { everyStep, inboxOf, readWaits, type StoredStep } from "./waits.js";

/** The most attempts, parents and dependent jobs that are read. */
const MAX_RELATED = 100;

/** What `get` and `trace` both give. */
type Job = Omit<JobDetails, "steps" | "waits" | "calls">;
type PlainFields = Omit<Job, "inbox" | "error" | "attempts" | "waitingFor">;

interface JobRow<Log> extends Raw<PlainFields> {
  /** These are JSON, so that a number that JavaScript would round can be shown exactly. */
  payload: string;
  result: string | null;
  progress: string | null;
  inbox: { name: string; data: string; sentAt: number }[];
  error: Chain | null;
  attempts: Raw<FailedAttempt>[];
  obstacles: Obstacles;
  log: Log;
}

export async function getJob(context: Context, id: number): Promise<JobDetails | undefined> {
  const steps = everyStep(context.tables);
  const [row] = await readJob<StoredStep[]>(context, jobId("get: the id", id), steps);
  if (!row) return undefined;
  const calls = await readCalls(context, row.log.some(({ details }) => details.job) ? [id] : []);
  return { ...(await jobOf(context, row)), ...readWaits(row.log), calls: calls.get(id) ?? [] };
}

export async function getTrace(
  context: Context,
  id: number,
  options: TraceOptions = {},
): Promise<Trace | undefined> {
  const steps = traceOf(context.tables, options);
  const [row] = await readJob<TraceRow>(context, jobId("trace: the id", id), steps);
  if (!row) return undefined;
  const job = await jobOf(context, row);
  return { ...job, ...(await readTrace(context, job, row.log)) };
}

async function jobOf(context: Context, row: JobRow<unknown>): Promise<Job> {
  const definition = context.registry.definitions.get(row.name);
  const spec = definition && specOf("get", definition);
  const isWaiting = row.status === "pending" || row.status === "waiting";
  const workers = isWaiting && (await readWorkers(context, [row.name])).get(row.name);

  const { log: _, inbox, error, attempts, obstacles, ...fields } = row;
  return {
    ...withDates<PlainFields>(fields),
    maxAttempts: row.maxAttempts ?? spec?.maxAttempts ?? null,
    payload: fromJsonToShow(row.payload),
    result: fromJsonToShow(row.result),
    progress: fromJsonToShow(row.progress),
    inbox: inbox.map(({ name, data, sentAt }) => ({
      name,
      data: fromJsonToShow(data),
      sentAt: toDate(sentAt),
    })),
    error: summaryOf(error),
    attempts: attempts.toReversed().map(withDates<FailedAttempt>),
    waitingFor: workers ? waitReasons(context, obstacles, workers) : [],
  };
}

/** Reads the job in one statement, so that all its parts come from one snapshot. */
function readJob<Log>(context: Context, id: number, log: SQL): Promise<JobRow<Log>[]> {
  const { db, tables } = context;
  const { jobs, jobAttempts, now } = tables;
  const can = Object.entries(RULES).map(
    ([action, { eligible }]) => sql`${action}::text, ${eligible(tables)}`,
  );

  // `children` is materialized, or its limit would make the planner walk along the primary key.
  // Its test of `status || ''` is always true, and lets Postgres use the index of long `depends_on` lists.
  return readRows(
    db,
    sql`
      with children as materialized (
        select id, name, status from ${jobs}
        where (${FEW_PARENTS} or ${MANY_PARENTS} and status || '' in ${[...JOB_STATUSES]})
          and depends_on @> array[(select ${id}::bigint)]
      )
      select ${summaryColumns(context)}, ${millis(now)} as now,
        job.payload::text, job.result::text, job.progress::text,
        ${log} as log, ${inboxOf(tables)} as inbox,
        job.max_attempts as "maxAttempts",
        job.failures, job.lost_workers as "lostWorkers",
        ${millis(sql`job.locked_until`)} as "lockedUntil", ${millis(sql`job.tick_at`)} as "tickAt",
        job.unique_key as "uniqueKey", job.fifo_key as "fifoKey",
        nullif(job.limit_key, '') as "limitKey",
        ${rowsOf(sql`
          select attempt, outcome, error,
            ${millis(sql`started_at`)} as "startedAt", ${millis(sql`finished_at`)} as "finishedAt"
          from ${jobAttempts} where job_id = job.id
          order by attempt desc
          limit ${MAX_RELATED}::int`)} as attempts,
        (select count(*) from ${jobAttempts} where job_id = job.id) as "attemptCount",
        (select to_json(caller) from (select id, name, status from ${jobs} where id = job.dj_caller) as caller) as caller,
        ${rowsOf(sql`${parentsOf(tables)} limit ${MAX_RELATED}::int`)} as parents,
        (select count(*) from ${jobs} as other where other.id = any(job.depends_on)) as "parentCount",
        ${rowsOf(sql`select * from children order by id limit ${MAX_RELATED}::int`)} as children,
        (select count(*) from children) as "childCount",
        json_build_object(${sql.join(can, sql`, `)}) as can,
        ${obstaclesOf(tables)} as obstacles
      from ${jobs} as job
      where job.id = ${id}::bigint`,
  );
}
