// Workflows: handlers that use steps, waits and races, and so can stop at any point and continue in another
// process.
//
// A running function cannot be saved, so this feature saves what the handler did. Each use of `job.step`,
// `job.sleep`, `job.receive`, `job.call` or `job.race` is a call, and each call and its outcome become a row of the
// job's step log. After a crash, a retry or a wait, a worker runs the handler again from the top. That is a replay:
// a call that the log has an outcome for gets that outcome, and does no work. The first call without one continues
// the job. A job that can only wait is parked: it goes back to the table and holds no slot.
//
// The guarantee: a workflow does what one uninterrupted run of its handler would have done, or fails with
// INVALID_STEP before it starts a step that such a run would not have started. The price is a commit for each step,
// and that code between steps runs again in every replay.
//
// A good order to read in:
//
// 1. methods.ts turns each use of `job.step` and the others into a call, which engine/call.ts describes.
// 2. engine/log.ts is the step log in memory, and engine/replay.ts has the rules of a replay. Neither uses the
//    database. engine/failures.ts says which errors are replayed and which are retried.
// 3. engine/load.ts reads the log, engine/workflow.ts starts each call, and engine/outcomes.ts answers it.
// 4. engine/lifecycle.ts ends the run. waits/waits.ts decides when to park, and storage/parking.ts loses no
//    wake-up.
// 5. steps/, waits/, messages/ and children/ have the kinds of call. restart.ts and retry-from.ts clear a log, or
//    its end. storage/ has the other statements.

import { sql } from "drizzle-orm";
import { HAS_FINISHED } from "../../core/statuses.js";
import { eachHas } from "../../each-has.js";
import { wholeNumber } from "../../options.js";
import type { WorkerFeature } from "../../worker/hooks.js";
import type { WorkflowRun } from "../../worker/running/run-controls.js";
import { sweeping } from "../../worker/services/repeating.js";
import { rewatchCalls, spotCheckCallers } from "./children/deleted-children.js";
import { callerNeeds, descendants, reopenCalls } from "./children/family.js";
import { reportResults } from "./children/saved-results.js";
import { parkedCaller, reviewCallers } from "./children/wake-caller.js";
import { load } from "./engine/load.js";
import { forgettingSuspended } from "./engine/resume.js";
import { checkUnread, MAY_COMPLETE } from "./messages/unread.js";
import { methodsIn } from "./methods.js";
import { restart } from "./restart.js";
import { Progress } from "./steps/progress.js";
import { CLAIMED_COLUMN, claimedAs } from "./storage/claimed.js";
import { forgetSteps } from "./storage/forgetting.js";
import { MAY_HAVE_STEPS, REOPEN_OLD_CALLS } from "./storage/older-formats.js";
import { NEXT_GENERATION } from "./storage/parking.js";
import { readAheadColumn } from "./storage/read-ahead.js";
import { recentParks } from "./storage/recent-parks.js";

declare module "../../core/hooks.js" {
  interface Spec {
    version?: number;
  }
}

const progressOf = eachHas((running: WorkflowRun) => new Progress(running));
const HAS_CALLER = sql`dj_caller is not null`;

export const workflows: WorkerFeature<WorkflowRun> = {
  defineOptions: {
    names: ["version"],
    read: (where, { version = 1 }) => ({ version: wholeNumber(`${where}: version`, version, 1) }),
  },
  onClaim: () => ({ set: sql`dj_parked = null`, returning: CLAIMED_COLUMN }),
  readWithClaim: readAheadColumn,
  beforeHandler: (running) => (claimedAs(running.job.row).mayHaveSteps ? load(running) : undefined),
  jobMethods: {
    ...methodsIn(),
    restart,
    progress: (origin, value) => progressOf(origin.continuation?.running ?? origin).save(value),
  },
  mayComplete: MAY_COMPLETE,
  beforeCompletion: [checkUnread, reportResults],

  successors: parkedCaller,
  marksOn: { complete: HAS_CALLER, giveUp: HAS_CALLER },
  reviews: [
    {
      concerns: sql`(${HAS_CALLER} and ${HAS_FINISHED})`,
      run: reviewCallers,
    },
  ],
  services: (host) => [
    sweeping(host, spotCheckCallers),
    { ...sweeping(host, rewatchCalls), drainStage: "between" },
    recentParks(host),
    forgettingSuspended(host),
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
