// `worker.handleBatch`: one call of a handler, in one slot, for several jobs of a name.
//
// Jobs wait for their batch in the table, as `pending`, so a wait holds no lease and needs nothing
// from cancel, pause or stop. claimer.ts looks at the due jobs, has grouping.ts form batches of them,
// and claims those that are ready to go. Each job then has an ordinary run of its own, with its
// lease, timeout, events and telemetry, and join.ts joins those runs to the one call of the handler.

import { sql } from "drizzle-orm";
import { startsOnce } from "../../core/define/spec.js";
import { keyOption } from "../../core/enqueue/keys.js";
import { JobsError } from "../../errors.js";
import { checkFunction, timerDuration, wholeNumber } from "../../options.js";
import type { BatchHandler, BatchOptions } from "../../types/batch.js";
import type { BatchRun } from "../../worker/running/run-controls.js";
import type { SharedHandlerKind, WorkerFeature } from "../../worker/seams.js";
import { Blame } from "./blame.js";
import { BatchClaimer } from "./claimer.js";
import type { Batching } from "./grouping.js";
import { shareHandler } from "./join.js";

const DEFAULT_SIZE = 100;
export const MAX_BATCH_SIZE = 10_000;

export const handleBatch: SharedHandlerKind = {
  optionNames: ["size", "wait", "by"],
  read(where, spec, handler: BatchHandler, { size = DEFAULT_SIZE, wait = 0, by }: BatchOptions) {
    if (startsOnce(spec)) {
      throw new JobsError(
        "INVALID_OPTION",
        `${where}: a batch that throws starts its jobs again, which maxLostWorkers: 1 rules out. Use handle().`,
      );
    }
    if (by !== undefined) checkFunction(`${where}: by`, by);
    const batching: Batching = {
      size: wholeNumber(`${where}: size`, size, 1, MAX_BATCH_SIZE),
      wait: timerDuration(`${where}: wait`, wait, 0),
      keyOf: by && ((payload) => keyOption(`${where}: what \`by\` returns`, by(payload))),
    };
    const blame = new Blame();
    return {
      claimer: (inner, host) => new BatchClaimer(inner, host, spec, batching),
      share: (runs: BatchRun[]) => shareHandler(runs, handler, batching.keyOf, blame),
    };
  },
};

export const batches: WorkerFeature = {
  sharedHandlers: { handleBatch },
  // A note's `batchLimit` is the largest batch that the job may run in from now on, or null for any.
  onPutBack: (note) => sql`dj_batch_limit =
    case when ${note} ? 'batchLimit' then (${note} ->> 'batchLimit')::int else job.dj_batch_limit end`,
  onRetry: () => ({ set: sql`dj_batch_limit = null` }),
};
