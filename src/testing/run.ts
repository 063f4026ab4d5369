import { sql } from "drizzle-orm";
import { startAttempts } from "../core/claim.js";
import { BY_ID } from "../core/contested.js";
import { insertJobs } from "../core/enqueue.js";
import { rowFromOptions } from "../core/enqueue-options.js";
import { readResult } from "../core/outcomes.js";
import type { Spec } from "../core/seams.js";
import type { ClaimedRow, JobRow } from "../core/types.js";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { WorkerDatabase } from "../db/worker-database.js";
import { JobsError } from "../errors.js";
import { checkFunction, checkKeys, invalid, wholeNumber } from "../options.js";
import type { JobStatus, Steps } from "../schema/types.js";
import type { Enqueued } from "../types/queue.js";
import type { Handler } from "../types/worker.js";
import { type HeldJob, holdJob, type Outcome } from "../worker/held-job.js";
import { consoleLogger } from "../worker/log.js";
import { Pipeline } from "../worker/pipeline.js";
import { newLoad } from "../worker/prefetch.js";
import { Reporter } from "../worker/reporter.js";
import type { Host } from "../worker/seams.js";
import type { RunOptions, RunOutcome } from "./types.js";

const ignore = (): void => {};

/** Adds a job that no worker will claim, and runs it. */
export async function runAlone(
  db: Handle,
  spec: Spec,
  handler: Handler,
  payload: unknown,
  options: RunOptions = {},
): Promise<RunOutcome> {
  const where = `run of "${spec.name}"`;
  checkFunction(`${where}: the handler`, handler);
  checkKeys(where, options, ["attempt", "dependsOn", "tick"]);
  const { attempt = 1, dependsOn, tick } = options;
  const failures = wholeNumber(`${where}: attempt`, attempt, 1) - 1;
  if (tick !== undefined && !(tick instanceof Date && tick.toJSON())) {
    throw invalid(`${where}: tick`, "a Date", tick);
  }

  const { blocked_by, to_review, ...given } = rowFromOptions(where, spec, { dependsOn });
  const row: JobRow = { ...given, status: "waiting", ...(tick && { tick_at: tick.toJSON() }) };
  const [job] = await insertJobs(spec, db, [payload], () => row, { single: true });
  const { id } = job as Enqueued;
  await execute(
    db,
    sql`
      update ${spec.tables.jobs} set attempt = ${failures}::int, failures = ${failures}::int
      where id = ${id}::bigint`,
  );
  return runAttempt(db, spec, handler, id);
}

async function runAttempt(
  db: Handle,
  spec: Spec,
  handler: Handler,
  id: number,
): Promise<RunOutcome> {
  // So long that a test's clock or a breakpoint does not end it.
  const lease = spec.timeout + 60_000;
  const job = await claimOne(db, spec, id, lease);
  await work(db, job, handler);

  const { outcome } = job;
  const { status, result, progress, steps } = await readJob(db, spec, id);
  return {
    id,
    status: statusOf(status, outcome),
    result: status === "completed" && spec.result ? await readResult(spec, result) : undefined,
    error: outcome?.kind === "fail" ? outcome.thrown : undefined,
    runsAgainIn: status === "pending" ? waitOf(outcome) : undefined,
    progress: progress ?? undefined,
    steps: Object.fromEntries(Object.entries(steps ?? {}).map(([key, { value }]) => [key, value])),
    again: () => runAttempt(db, spec, handler, id),
  };
}

/** Claims by id, past any delay, pause or limit. */
async function claimOne(db: Handle, spec: Spec, id: number, lease: number): Promise<HeldJob> {
  const token = crypto.randomUUID();
  const [row] = await execute<ClaimedRow>(
    db,
    sql`
      with claimed as materialized (
        select id from ${spec.tables.jobs}
        where id = ${id}::bigint and status in ('pending', 'waiting')
        for no key update
      )
      ${startAttempts(spec, { token, lease }, BY_ID)}`,
  );
  if (!row) throw new JobsError("ALREADY_SETTLED", `again(): job ${id} is not waiting to run.`);

  const now = performance.now();
  return holdJob(spec, row, { token, lease, ahead: false, sentAt: now, answeredAt: now });
}

/** A worker's own pipeline, with none of the parts that look for other jobs. */
async function work(db: Handle, job: HeldJob, handler: Handler): Promise<void> {
  const { spec, lease } = job;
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
      onPoolError: ignore,
    }),
    reporter: new Reporter(consoleLogger),
    follow: ignore,
  };

  let pipeline: Pipeline | undefined;
  try {
    await new Promise<void>((resolve, reject) => {
      host.reporter.on("error", ({ error }: { error: unknown }) => reject(error));
      pipeline = new Pipeline(host, [{ spec, handler, load: newLoad(1) }], {
        // The handler shares the test's context, as it would if the test called it.
        isolate: (run) => run(),
        onProgress: () => void (pipeline?.empty && resolve()),
        onLetGo: ignore,
        onSuspectEnded: ignore,
        abandons: () => false,
        fetcherFor: () => undefined,
      });
      pipeline.take([job]);
    });
  } finally {
    pipeline?.stop();
    await host.database.close();
  }
}

function readJob(
  db: Handle,
  { tables }: Spec,
  id: number,
): Promise<{ status?: JobStatus; result: string | null; progress: unknown; steps: Steps | null }> {
  return executeJson(
    db,
    sql`
      select coalesce((
        select to_json(job)
        from (
          select status, result::text, progress, steps from ${tables.jobs} where id = ${id}::bigint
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
  return outcome?.kind === "fail" ? "retrying" : "snoozed";
}

function waitOf(outcome: Outcome | undefined): number | undefined {
  if (outcome?.kind === "fail") return outcome.retryIn ?? undefined;
  return outcome?.kind === "release" ? (outcome.snooze ?? undefined) : undefined;
}
