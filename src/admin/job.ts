import { sql } from "drizzle-orm";
import { fromJsonToShow } from "../core/json.js";
import { specOf } from "../core/registry.js";
import { millis } from "../db/params.js";
import { ALL_STEPS } from "../features/workflows/spill.js";
import { FEW_PARENTS, MANY_PARENTS } from "../schema/indexes.js";
import { JOB_STATUSES, type Steps } from "../schema/types.js";
import { ELIGIBLE } from "./actions.js";
import type { Context } from "./context.js";
import { jobId } from "./filter.js";
import { summaryColumns } from "./list.js";
import { type Raw, readRows, rowsOf, withDates } from "./read.js";
import type { FailedAttempt, JobDetails } from "./types.js";
import { type Obstacles, obstaclesOf, RUNS_ANYWAY, waitReasons } from "./wait-reasons.js";

/** Of attempts, of parents and of children. */
const MAX_RELATED = 100;

type PlainFields = Omit<JobDetails, "steps" | "attempts" | "waitingFor">;

interface JobRow extends Raw<PlainFields> {
  /** These four are JSON, so that a number that JavaScript would round can be shown exactly. */
  payload: string;
  result: string | null;
  progress: string | null;
  steps: string | null;
  attempts: Raw<FailedAttempt>[];
  obstacles: Obstacles;
}

export async function getJob(context: Context, id: number): Promise<JobDetails | undefined> {
  const [row] = await readJob(context, jobId("get: the id", id));
  if (!row) return undefined;
  const definition = context.registry.definitions.get(row.name);
  const spec = definition && specOf("get", definition);

  const { steps, attempts, obstacles, ...fields } = row;
  const job = {
    ...withDates<PlainFields>(fields),
    maxAttempts: row.maxAttempts ?? spec?.maxAttempts ?? null,
    payload: fromJsonToShow(row.payload),
    result: fromJsonToShow(row.result),
    progress: fromJsonToShow(row.progress),
    steps: Object.entries(fromJsonToShow(steps ?? "{}") as Steps)
      .sort(([, a], [, b]) => a.finishedAt.localeCompare(b.finishedAt))
      .map(([name, step]) => ({ name, value: step.value, finishedAt: new Date(step.finishedAt) })),
    attempts: attempts.toReversed().map(withDates<FailedAttempt>),
  };
  return { ...job, waitingFor: waitReasons(job, obstacles, spec?.limits) };
}

/** One statement, so that all the parts are of the same moment. */
function readJob(context: Context, id: number): Promise<JobRow[]> {
  const { db, tables } = context;
  const { jobs, jobAttempts, now } = tables;
  const parents = sql`from ${jobs} as other where other.id = any(job.depends_on)`;
  const can = Object.entries(ELIGIBLE).map(
    ([action, test]) => sql`${action}::text, ${test(tables)}`,
  );

  // Were `children` not materialized, its limit would lead to a walk along the primary key.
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
        ${ALL_STEPS}::text as steps,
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
        ${rowsOf(sql`
          select id, name, status ${parents}
          order by status = 'completed', (finished_at is null) <> ${RUNS_ANYWAY}, id
          limit ${MAX_RELATED}::int`)} as parents,
        (select count(*) ${parents}) as "parentCount",
        ${rowsOf(sql`select * from children order by id limit ${MAX_RELATED}::int`)} as children,
        (select count(*) from children) as "childCount",
        json_build_object(${sql.join(can, sql`, `)}) as can,
        ${obstaclesOf(tables)} as obstacles
      from ${jobs} as job
      where job.id = ${id}::bigint`,
  );
}
