// `fifoKey`: the jobs that share a key run one at a time, in order. The next to run is always the committed,
// waiting job with the lowest id. If that job waits for a parent, so do the jobs behind it.
//
// The job that holds the key is `pending` or `processing` like any other job, or has failed with `blockOnFailure`.
// The others are `waiting`, where no claim looks, so claims need to know nothing about keys. A unique index in
// schema/indexes.ts lets only one job hold each key. The key gets to the next job in one of two ways:
//
// - next-in-line.ts: the statement that completes a job frees the next one, or even claims it.
// - review.ts: an enqueue, a cancel, a final failure and a retry leave a mark, as core/review/marks.ts explains.
//   So does a completion that found no next job. The review frees the first job if no job holds the key.

import { type SQL, sql } from "drizzle-orm";
import { checkNeeds } from "../../core/enqueue/combinations.js";
import { keyOption } from "../../core/enqueue/keys.js";
import { MARK_OF_NEW_JOB } from "../../core/review/marks.js";
import type { NewJob } from "../../core/types.js";
import { boolean } from "../../options.js";
import type { WorkerFeature } from "../../worker/hooks.js";
import { sweeping } from "../../worker/services/repeating.js";
import { addDebounceKeys, HAS_DEBOUNCE_KEY, isNewestOfKey, reviewDebounced } from "./debounced.js";
import { HAS_FIFO_KEY } from "./line.js";
import { nextInLine } from "./next-in-line.js";
import { markStrandedKeys, reviewKeys } from "./review.js";

/** A job that has finished and still holds its key, until it is retried or cancelled. */
const BLOCKS_LINE: SQL = sql`(status = 'failed' and block_on_failure)`;

export const fifo: WorkerFeature = {
  enqueueOptions: {
    names: ["fifoKey", "blockOnFailure"],
    read(where, options, row) {
      checkNeeds(where, options, "blockOnFailure", "fifoKey");
      const { fifoKey, blockOnFailure = false } = options;
      if (fifoKey === undefined) return;
      row.fifo_key = keyOption(`${where}: fifoKey`, fifoKey);
      row.status = "waiting";
      row.to_review = MARK_OF_NEW_JOB;
      if (boolean(`${where}: blockOnFailure`, blockOnFailure)) row.block_on_failure = true;
    },
  },

  insert(insertion, next) {
    addDebounceKeys(insertion);
    markEachKeyOnce(insertion.jobs);
    return next(insertion);
  },
  insertFrom: {
    field: "fifoKey",
    wrap(insertion, next) {
      const key = insertion.fields.fifoKey;
      if (!key) return next(insertion);
      const values = {
        fifo_key: sql`${key}::text`,
        status: sql`case when ${key} is null then 'pending' else 'waiting' end`,
        to_review: sql`case when ${key} is not null then ${MARK_OF_NEW_JOB}::text end`,
      };
      return next({ ...insertion, values: { ...insertion.values, ...values } });
    },
  },

  // `keyed` tells the worker that the job may have a successor. For other jobs it is NULL, which costs the driver
  // nothing to read.
  onClaim: () => ({ returning: sql`nullif(job.fifo_key is not null, false) as keyed` }),
  successors: nextInLine,

  marksOn: {
    complete: HAS_FIFO_KEY,
    giveUp: HAS_FIFO_KEY,
    retry: HAS_FIFO_KEY,
    backOff: HAS_DEBOUNCE_KEY,
  },
  reviews: [reviewKeys, reviewDebounced],
  holdsBack: HAS_FIFO_KEY,
  services: (host) => [sweeping(host, markStrandedKeys)],

  onRetry: (tables) => ({ where: isNewestOfKey(tables) }),
  cancellable: BLOCKS_LINE,
  keeps: () => BLOCKS_LINE,
};

// One mark gets a key looked at, however many of its jobs one statement adds. A job that has other reasons to wait
// keeps its own mark. A job with a `uniqueKey` may turn out to be a duplicate, so it cannot carry the mark for others.
function markEachKeyOnce(jobs: NewJob[]): void {
  const marked = new Set<unknown>();
  for (const { row } of jobs) {
    if (row.fifo_key === undefined || row.debounced || row.depends_on) continue;
    if (marked.has(row.fifo_key)) row.to_review = undefined;
    else if (row.unique_key === undefined) marked.add(row.fifo_key);
  }
}
