// The test helpers `run` and `runBatch`. They insert real jobs and pass them through a worker's own
// pipeline, so a handler behaves as it would in production, but no other job runs.

import { sql } from "drizzle-orm";
import { startLocked } from "../core/claim/claim-by-id.js";
import { newToken } from "../core/claim/token.js";
import { insertJobs } from "../core/enqueue/enqueue.js";
import { rowFromOptions } from "../core/enqueue/options.js";
import type { Spec } from "../core/hooks.js";
import { readResult } from "../core/settle/outcomes.js";
import type { ClaimedRow, JobRow } from "../core/types.js";
import { WorkerDatabase } from "../db/connections/worker-database.js";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { anyOf } from "../db/sql/params.js";
import { JobsError } from "../errors.js";
import { allSteps } from "../features/workflows/storage/older-formats.js";
import { boolean, checkKeys, invalid, isObject, wholeNumber } from "../options.js";
import type { JobStatus } from "../schema/types.js";
import { newLoad } from "../worker/claiming/prefetch.js";
import { Window } from "../worker/draining/window.js";
import { type HeldJob, holdJob, isRelease, type Outcome, type Task } from "../worker/held-job.js";
import type { Host, Rehearsal } from "../worker/hooks.js";
import { Pipeline } from "../worker/pipeline.js";
import { consoleLogger } from "../worker/reporting/log.js";
import { Reporter } from "../worker/reporting/reporter.js";
import type { Handled } from "../worker/running/executor.js";
import type { RunOptions, RunOutcome } from "./types.js";

const ignore = (): void => {};

/** Inserts jobs that no worker will claim, and runs them as one job or one batch. */
export async function runAlone(
  db: Handle,
  spec: Spec,
  handler: Handled["handler"],
  payloads: readonly unknown[],
  options: RunOptions = {},
): Promise<RunOutcome[]> {
  const single = typeof handler === "function";
  const where = `${single ? "run" : "runBatch"} of "${spec.name}"`;
  checkKeys(where, options, [
    "attempt",
    "dependsOn",
    "tick",
    ...(single ? ["steps", "interrupt"] : []),
  ]);
  const { attempt = 1, dependsOn, tick, steps = {}, interrupt = false } = options;
  if (!isObject(steps) || Array.isArray(steps))
    throw invalid(`${where}: steps`, "an object with a value for each step's name", steps);
  const rehearsal = { steps, interrupt: boolean(`${where}: interrupt`, interrupt) };
  const failures = wholeNumber(`${where}: attempt`, attempt, 1) - 1;
  if (tick !== undefined && !(tick instanceof Date && tick.toJSON())) {
    throw invalid(`${where}: tick`, "a Date", tick);
  }

  const { blocked_by, to_review, ...given } = rowFromOptions(where, spec, { dependsOn });
  const row: JobRow = { ...given, status: "waiting", ...(tick && { tick_at: tick.toJSON() }) };
  const ids = (await insertJobs(spec, db, payloads, () => row, { single })).map(({ id }) => id);
  await execute(
    db,
    sql`
      update ${spec.tables.jobs} set attempt = ${failures}::int, failures = ${failures}::int
      where id = ${anyOf(ids)}`,
  );
  return runAttempt(db, spec, { handler, rehearsal }, ids);
}

interface Subject {
  handler: Handled["handler"];
  rehearsal: Rehearsal;
}

async function runAttempt(
  db: Handle,
  spec: Spec,
  subject: Subject,
  ids: number[],
): Promise<RunOutcome[]> {
  // The lease is long enough that moving the clock or stopping at a breakpoint does not end it.
  const lease = spec.timeout + 60_000;
  const jobs = await claimAll(db, spec, ids, lease);
  const released = await work(db, jobs, subject);

  // Released jobs run again at once, as they would in a worker. A batch that threw is split into
  // smaller batches. If a batch was released because it lost a job, the rest stay together.
  const outcomes = new Map<number, RunOutcome>();
  const limitOf = ({ outcome }: HeldJob): number =>
    (outcome?.kind === "release" && (outcome.note?.batchLimit as number)) || jobs.length;
  for (const back = jobs.filter((job) => released.has(job)); back[0]; ) {
    const part = back.splice(0, limitOf(back[0])).map(({ id }) => id);
    for (const outcome of await runAttempt(db, spec, subject, part))
      outcomes.set(outcome.id, outcome);
  }

  const all: RunOutcome[] = [];
  for (const job of jobs) all.push(outcomes.get(job.id) ?? (await outcomeOf(db, job, subject)));
  return all;
}

async function outcomeOf(
  db: Handle,
  { id, spec, outcome }: HeldJob,
  subject: Subject,
): Promise<RunOutcome> {
  const { status, result, progress, steps = [] } = await readJob(db, spec, id);
  return {
    id,
    status: statusOf(status, outcome),
    result: status === "completed" && spec.result ? await readResult(spec, result) : undefined,
    error: outcome?.kind === "fail" ? outcome.thrown : undefined,
    runsAgainIn: status === "pending" ? waitOf(outcome) : undefined,
    progress: progress ?? undefined,
    steps: Object.fromEntries(
      steps.map(([name, value]) => [name, value === null ? undefined : JSON.parse(value)]),
    ),
    again: async () => (await runAttempt(db, spec, subject, [id]))[0] as RunOutcome,
  };
}

/** Claims these jobs by id, whatever delay, pause or limit applies to them. */
async function claimAll(db: Handle, spec: Spec, ids: number[], lease: number): Promise<Task> {
  const token = newToken();
  const rows = await execute<ClaimedRow>(
    db,
    sql`
      with claimed as materialized (
        select id from ${spec.tables.jobs}
        where id = ${anyOf(ids)} and status in ('pending', 'waiting')
        for no key update
      )
      ${startLocked(spec, { token, lease }, "wait")}`,
  );
  if (rows.length === 0)
    throw new JobsError("ALREADY_SETTLED", `again(): job ${ids[0]} is not waiting to run.`);

  const now = performance.now();
  const claim = { token, lease, prefetched: false, sentAt: now, answeredAt: now };
  return rows.sort((a, b) => a.id - b.id).map((row) => holdJob(spec, row, claim)) as Task;
}

/**
 * Runs the jobs through a worker's pipeline, without the parts that look for other jobs. Returns
 * the jobs that the pipeline released.
 */
async function work(
  db: Handle,
  jobs: Task,
  { handler, rehearsal }: Subject,
): Promise<Set<HeldJob>> {
  const released = new Set<HeldJob>();
  const [{ spec, lease }] = jobs;
  const host: Host = {
    concurrency: 1,
    lease,
    pollInterval: lease,
    listen: false,
    tables: spec.tables,
    specs: [spec],
    database: new WorkerDatabase(db, lease, {
      onNotify: ignore,
      onClose: ignore,
      onError: ignore,
    }),
    reporter: new Reporter(consoleLogger),
    actOn: ignore,
    hasSlotFor: () => true,
    isDraining: () => true,
    isStopping: () => false,
    window: new Window(),
    rehearsal,
  };

  let pipeline: Pipeline | undefined;
  try {
    await new Promise<void>((resolve, reject) => {
      host.reporter.on("error", ({ error }: { error: unknown }) => reject(error));
      pipeline = new Pipeline(host, [{ spec, handler, load: newLoad(1) }], {
        // The handler shares the test's async context, as it would if the test called it.
        isolate: (run) => run(),
        onProgress: () => void (pipeline?.empty && resolve()),
        onFinished: (job, state) =>
          void (state === "pending" && isRelease(job.outcome) && released.add(job)),
        onSuspectEnded: ignore,
        abandons: () => false,
        fetcherFor: () => undefined,
      });
      pipeline.take([jobs]);
    });
    return released;
  } finally {
    pipeline?.stop();
    await host.database.close();
  }
}

function readJob(
  db: Handle,
  { tables }: Spec,
  id: number,
): Promise<{
  status?: JobStatus;
  result: string | null;
  progress: unknown;
  steps?: [name: string, json: string | null][];
}> {
  return executeJson(
    db,
    sql`
      select coalesce((
        select to_json(job)
        from (
          select status, result::text, progress, array(
            select json_build_array(name, value::text) from (${allSteps(tables)}) as step
            where finished_at is not null and error is null and status <> 'cancelled'
            order by outcome_order
          ) as steps
          from ${tables.jobs} as job where id = ${id}::bigint
        ) as job
      ), '{}')::text as json`,
  );
}

function statusOf(
  status: JobStatus | undefined,
  outcome: Outcome | undefined,
): RunOutcome["status"] {
  if (status === "completed" || status === "failed") return status;
  if (status !== "pending") return "cancelled";
  if (outcome?.kind === "park") return "parked";
  if (outcome?.kind === "restart") return "restarted";
  return outcome?.kind === "fail" ? "retrying" : "snoozed";
}

function waitOf(outcome: Outcome | undefined): number | undefined {
  if (outcome?.kind === "fail") return outcome.retryIn ?? undefined;
  return outcome?.kind === "release" ? (outcome.snooze ?? undefined) : undefined;
}
