// `worker.handleBatch`: one call of a handler, in one slot, for several jobs of a name.
//
// Jobs wait for their batch in the table, as `pending`, so such a job holds no lease, and a cancel,
// a pause or a stop needs nothing special for it. The price is a second statement for each claim:
// claimer.ts reads the due jobs, has grouping.ts form batches of them, and claims the batches that
// can go. Each job then has an ordinary run of its own, with its lease, timeout, events and
// telemetry. share-handler.ts joins those runs to the one call of the handler, which call.ts makes.
// If that call throws, failures.ts decides what becomes of its jobs.

import { sql } from "drizzle-orm";
import { startsOnce } from "../../core/define/spec.js";
import { keyOption } from "../../core/enqueue/keys.js";
import { JobsError } from "../../errors.js";
import { checkFunction, timerDuration, wholeNumber } from "../../options.js";
import type { BatchHandler, BatchOptions } from "../../types/batch.js";
import type { SharedHandlerKind, WorkerFeature } from "../../worker/hooks.js";
import type { BatchRun } from "../../worker/running/run-controls.js";
import { BatchClaimer } from "./claimer.js";
import { FailureHistory } from "./failures.js";
import type { Batching } from "./grouping.js";
import { shareHandler } from "./share-handler.js";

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
    const history = new FailureHistory();
    return {
      claimer: (inner, host) => new BatchClaimer(inner, host, spec, batching),
      share: (runs: BatchRun[]) => shareHandler(runs, handler, batching.keyOf, history),
    };
  },
};

export const batches: WorkerFeature = {
  sharedHandlers: { handleBatch },
  // An outcome's note can have a `batchLimit`, which is the largest batch that the job may run in from now on, or null for any.
  onPutBack: (note) => sql`dj_batch_limit =
    ((jsonb_build_object('batchLimit', job.dj_batch_limit) || coalesce(${note}, '{}')) ->> 'batchLimit')::int`,
  onRetry: () => ({ set: sql`dj_batch_limit = null` }),
};
