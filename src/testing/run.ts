import { sql } from "drizzle-orm";
import { type ClaimedRow, startAttempts } from "../core/claim.js";
import { complete } from "../core/complete.js";
import { insertJobs } from "../core/enqueue.js";
import { rowFromOptions } from "../core/enqueue-options.js";
import type { JobRow } from "../core/insert.js";
import type { Spec } from "../core/spec.js";
import { execute, executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { WorkerDatabase } from "../db/worker-database.js";
import { JobsError } from "../errors.js";
import { readResult } from "../features/results/wait-for.js";
import { checkFunction, checkKeys, invalid, MAX_INT, wholeNumber } from "../options.js";
import type { JobStatus, Steps } from "../schema/types.js";
import type { Enqueued } from "../types/queue.js";
import type { Handler } from "../types/worker.js";
import type { Context } from "../worker/context.js";
import { Executor } from "../worker/executor.js";
import { type HeldJob, holdJob, type Outcome } from "../worker/held-job.js";
import { Lane } from "../worker/lane.js";
import { consoleLogger, Reporter } from "../worker/reporter.js";
import { Settler } from "../worker/settler.js";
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
  return runAttempt(db, new Lane({ spec, handler, concurrency: 1 }), id);
}

async function runAttempt(db: Handle, lane: Lane, id: number): Promise<RunOutcome> {
  const { spec } = lane;
  // Nothing renews this lease, so it outlasts the handler's timeout.
  const lease = spec.timeout + 60_000;
  const job = await claimOne(db, lane, id, lease);
  await work(db, job, lease);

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
    again: () => runAttempt(db, lane, id),
  };
}

/** Claims by id, past any delay, pause or limit. */
async function claimOne(db: Handle, lane: Lane, id: number, lease: number): Promise<HeldJob> {
  const { tables } = lane.spec;
  const token = crypto.randomUUID();
  const terms = { token, lease, holdSuspects: false, payloadCap: MAX_INT, withWait: true };
  const [row] = await execute<ClaimedRow>(
    db,
    sql`
      with claimed as materialized (
        select ctid as address from ${tables.jobs}
        where id = ${id}::bigint and status in ('pending', 'waiting')
        for no key update
      )
      ${startAttempts(tables, terms, [])}`,
  );
  if (!row) throw new JobsError("ALREADY_SETTLED", `again(): job ${id} is not waiting to run.`);

  const now = performance.now();
  return holdJob(lane, row, { token, ahead: false, sentAt: now, answeredAt: now });
}

/** A worker's own executor and settler, with none of the parts that look for other jobs. */
function work(db: Handle, job: HeldJob, lease: number): Promise<void> {
  const { lane } = job;
  const events = { onNotify: ignore, onClose: ignore, onPoolError: ignore };
  const context: Context = {
    concurrency: 1,
    lease,
    pollInterval: lease,
    listen: false,
    tables: lane.spec.tables,
    lanes: [lane],
    database: new WorkerDatabase(db, lease, events),
    reporter: new Reporter(consoleLogger),
    holder: {
      settle: (held, outcome) => settler.add(held, outcome),
      finished: (held) => settler.remove(held),
    },
  };

  let check = ignore;
  const settler = new Settler(context, {
    onProgress: () => check(),
    completeKeyed: (handle, batch) => complete(handle, context.tables, batch),
  });
  const hooks = { onRoom: () => check(), needsRenewal: ignore, isSettled: () => settler.idle };
  const executor = new Executor(context, hooks);

  return new Promise<void>((resolve, reject) => {
    check = () => void (executor.idle && settler.idle && resolve());
    context.reporter.on("error", ({ error }: { error: unknown }) => reject(error));
    executor.add(lane, [job]);
    executor.dispatch();
  }).finally(() => {
    executor.stop();
    settler.stop();
    return context.database.close();
  });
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
