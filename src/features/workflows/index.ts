// Workflows: handlers with steps, waits and races, which can stop and go on.
//
// A workflow does what one uninterrupted run of its handler would have done, or fails with INVALID_STEP before
// it starts a step that such a run would not have started. To that end, the handler's calls and their outcomes
// go into a log, and a later run replays the handler against it. A good order to read in:
//
// - log.ts and replay.ts have the rules, with no database. failures.ts says which errors are kept.
// - workflow.ts takes a call from the handler to its answer, and lifecycle.ts ends the run.
// - steps.ts, stream.ts, sleep.ts, receive.ts, race.ts, restart.ts and children/ are the methods of `job`.
// - waits.ts parks the job. storage/ has the statements.

import { sql } from "drizzle-orm";
import { keyOption } from "../../core/enqueue/keys.js";
import { leaseLost } from "../../core/settle/outcomes.js";
import type { ClaimedRow } from "../../core/types.js";
import { sleep as pause } from "../../db/deadline.js";
import { LOCKED_RETRY } from "../../db/sql/locks.js";
import { andAlso } from "../../db/sql/params.js";
import { eachHas } from "../../each-has.js";
import { JobsError } from "../../errors.js";
import { wholeNumber } from "../../options.js";
import { eventOf } from "../../worker/held-job.js";
import type { WorkflowRun } from "../../worker/running/run-controls.js";
import type { WorkerFeature } from "../../worker/seams.js";
import { sweeping } from "../../worker/services/repeating.js";
import { call, callMany } from "./children/calls.js";
import { rewatchCalls, spotCheckCallers } from "./children/deleted-children.js";
import { callerNeeds, descendants, reopenCalls, reviewCallers } from "./children/family.js";
import { CALLER_COLUMN, reportResults, reportsResults } from "./children/saved-results.js";
import type { Operation, Scope } from "./engine/call.js";
import type { Lifecycle } from "./engine/lifecycle.js";
import { Log } from "./engine/log.js";
import { suspendedFor } from "./engine/resume.js";
import { Workflow } from "./engine/workflow.js";
import { receive } from "./messages/receive.js";
import { checkUnread, MAIL, MAY_COMPLETE } from "./messages/unread.js";
import { restart } from "./restart.js";
import { Progress } from "./steps/progress.js";
import { step } from "./steps/steps.js";
import { stream } from "./steps/stream.js";
import { forgetSteps } from "./storage/forgetting.js";
import { readLog } from "./storage/log-table.js";
import { MAY_HAVE_STEPS, moveOldSteps, REOPEN_OLD_CALLS } from "./storage/older-formats.js";
import { NEXT_GENERATION } from "./storage/parking.js";
import { recentParks } from "./storage/recent-parks.js";
import { race } from "./waits/race.js";
import { sleep } from "./waits/sleep.js";

declare module "../../core/seams.js" {
  interface Spec {
    version?: number;
  }
}

type Method = (
  workflow: Workflow,
  origin: WorkflowRun,
  name: string,
  ...args: never[]
) => Operation;

const METHODS: Record<string, Method> = {
  step: (workflow, _, name, fn, options) => step(workflow, name, fn, options),
  stream: (workflow, _, name, fn, options) => stream(workflow, name, fn, options),
  sleep: (_workflow, _, name, until) => sleep(name, until),
  receive: (_, { host }, name, message, options) => receive(host.tables, name, message, options),
  call: (workflow, _, name, child, payload, options) =>
    call(workflow, name, child, payload, options),
  callMany: (workflow, _, name, child, payloads, options) =>
    callMany(workflow, name, child, payloads, options),
  race: (workflow, origin, name, branches) =>
    race(workflow, name, branches, (scope) => branchJob(origin, scope)),
};

function workflowOf(running: WorkflowRun): Workflow {
  running.continuation ??= new Workflow(running).lifecycle;
  return (running.continuation as Lifecycle<Workflow>).workflow;
}

/** `job.step` and the others. With no scope, they are for the handler's own `job`. */
function methodsIn(
  scope?: Scope,
): Record<string, (origin: WorkflowRun, ...args: never[]) => unknown> {
  const entries = Object.entries(METHODS).map(([key, method]) => [
    key,
    (origin: WorkflowRun, name: unknown, ...args: never[]) => {
      const workflow = workflowOf(origin);
      let operation: Operation;
      try {
        operation = method(workflow, origin, keyOption(`job.${key}: the name`, name), ...args);
      } catch (error) {
        if (!(error instanceof JobsError)) throw error;
        if (error.code === "INVALID_STEP") return workflow.lifecycle.refuse(error);
        // Every later attempt would make the same call.
        throw workflow.running.permanent(error);
      }
      return workflow.ask(origin, scope ?? workflow.root, operation);
    },
  ]);
  return Object.fromEntries(entries);
}

/** The `job` of one branch of a race. Once that has lost, it starts nothing and cannot settle the job. */
function branchJob(origin: WorkflowRun, scope: Scope): object {
  const job: Record<string, unknown> = { ...origin.handlerJob, signal: scope.cutoff.signal };
  for (const [key, method] of Object.entries(methodsIn(scope)))
    job[key] = (...args: never[]) => method(origin, ...args);
  for (const key of ["complete", "snooze", "restart"] as const)
    job[key] = (argument: never) =>
      scope.lost ? new Promise(() => {}) : origin.handlerJob?.[key](argument);
  return job;
}

/** Reads the log of a job that has run before, so that the handler's calls are answered from memory. */
async function load(running: WorkflowRun): Promise<void> {
  const { job, host } = running;
  let stored = await readLog(running, job.id);
  for (let tries = 0; stored?.hasOldSteps && !running.signal.aborted; tries++) {
    if (tries > 0) await pause(LOCKED_RETRY);
    await running.read((db) => moveOldSteps(db, host.tables, job));
    stored = await readLog(running, job.id);
  }
  if (!stored || stored.hasOldSteps) throw leaseLost(eventOf(job));

  const suspended = await suspendedFor(running, stored.identity);
  const { lifecycle, writer } = new Workflow(running, new Log(stored.entries));
  lifecycle.suspended = suspended as Lifecycle | undefined;
  running.continuation = lifecycle;
  job.row.progressedIn = stored.restartedIn;
  for (const entry of stored.entries) {
    const { status, details, watching, attempt } = entry;
    if (status === "open" && details.ids && !watching) writer.save(entry);
    if (status === "completed") job.row.progressedIn = Math.max(job.row.progressedIn, attempt);
  }
}

const progressOf = eachHas((running: WorkflowRun) => new Progress(running));
const HAS_CALLER = sql`dj_caller is not null`;

export const workflows: WorkerFeature<WorkflowRun> = {
  defineOptions: {
    names: ["version"],
    read: (where, { version = 1 }) => ({ version: wholeNumber(`${where}: version`, version, 1) }),
  },
  onClaim: ({ tables }) => ({
    set: sql`dj_parked = null`,
    returning: sql`nullif(${MAY_HAVE_STEPS}, false) as resumed, ${MAIL} as mail
      ${andAlso(reportsResults(tables) ? [CALLER_COLUMN] : [])}`,
  }),
  beforeHandler: (running) =>
    (running.job.row as ClaimedRow & { resumed: true | null }).resumed ? load(running) : undefined,
  jobMethods: {
    ...methodsIn(),
    restart,
    progress: (origin, value) => progressOf(origin.continuation?.running ?? origin).save(value),
  },
  mayComplete: MAY_COMPLETE,
  beforeCompletion: [checkUnread, reportResults],

  marksOn: { complete: HAS_CALLER, giveUp: HAS_CALLER },
  reviews: [
    {
      concerns: sql`(${HAS_CALLER} and status in ('completed', 'failed', 'cancelled'))`,
      run: reviewCallers,
    },
  ],
  services: (host) => [
    sweeping(host, spotCheckCallers),
    { ...sweeping(host, rewatchCalls), drainStage: "between" },
    recentParks(host),
  ],
  mayHaveChildren: MAY_HAVE_STEPS,
  spread: descendants,
  onRetry: (tables) => ({
    set: sql`dj_parked = null, ${REOPEN_OLD_CALLS},
      dj_options = coalesce(case when ${MAY_HAVE_STEPS} then job.dj_options || ${NEXT_GENERATION} end, job.dj_options)`,
    after: (callers, from) =>
      from === undefined
        ? [reopenCalls(tables, callers)]
        : [
            ...forgetSteps(tables, sql`select id from retried`, from),
            reopenCalls(tables, callers, sql`select address from rewound`),
          ],
  }),
  keeps: callerNeeds,
};
