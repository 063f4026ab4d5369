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
import { eachHas } from "../../each-has.js";
import { wholeNumber } from "../../options.js";
import type { WorkflowRun } from "../../worker/running/run-controls.js";
import type { WorkerFeature } from "../../worker/seams.js";
import { sweeping } from "../../worker/services/repeating.js";
import { rewatchCalls, spotCheckCallers } from "./children/deleted-children.js";
import { callerNeeds, descendants, reopenCalls } from "./children/family.js";
import { reportResults } from "./children/saved-results.js";
import { parkedCaller, reviewCallers } from "./children/wake-caller.js";
import { load } from "./engine/load.js";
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

declare module "../../core/seams.js" {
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
