// `fifoKey`: the jobs of one key form a line, and run one at a time. The next to run is always the
// committed, waiting job with the lowest id. If that one waits for a parent, so does its line.
//
// The job that has the key is the holder. It is `pending` or `processing` like any other job, or has
// failed with `blockOnFailure`. The rest are `waiting`, where no claim looks. A key gets its next
// holder in one of two ways:
//
// - next-in-line.ts: the statement that completes a holder makes the next job pending, or claims it.
// - review.ts: in every other case a mark is left, as core/review/marks.ts explains, and its review frees
//   the first job if the key has no holder. A unique index stops two reviews from each choosing one.
//
// It has four marks:
//
// - `line`: this job has just joined its line.
// - `key`: its line has changed in another way, by a cancel, a final failure, a retry, or a completion
//   that could not pass the key on. It is reviewed as `line` is, but apart, so that a pile of new jobs
//   delays no line that is moving.
// - `debounce`: the same as `line`, for the lines that debounced.ts makes.
// - `next`: a review found this job first in its line, but not yet free. It is never reviewed, and
//   only turns shortcut.ts off until the job gets the key.

import { type SQL, sql } from "drizzle-orm";
import { checkNeeds } from "../../core/enqueue/combinations.js";
import { keyOption } from "../../core/enqueue/keys.js";
import type { NewJob } from "../../core/types.js";
import { boolean } from "../../options.js";
import type { WorkerFeature } from "../../worker/seams.js";
import { sweeping } from "../../worker/services/repeating.js";
import { isNewestOfLine, joinOwnLines, MARK_AFTER_FAILURE, reviewDebounced } from "./debounced.js";
import { nextInLine } from "./next-in-line.js";
import { markStrandedLines, reviewLines } from "./review.js";

const LINE_CHANGED: SQL = sql`case when fifo_key is not null then 'key' end`;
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
      row.to_review ??= "line";
      if (boolean(`${where}: blockOnFailure`, blockOnFailure)) row.block_on_failure = true;
    },
  },

  insert(insertion, next) {
    joinOwnLines(insertion);
    markEachLineOnce(insertion.jobs);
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
        to_review: sql`case when ${key} is not null then 'line' end`,
      };
      return next({ ...insertion, values: { ...insertion.values, ...values } });
    },
  },

  // `keyed` tells the worker that the job may have a successor. It is NULL for other jobs, which costs nothing to read.
  onClaim: () => ({ returning: sql`nullif(job.fifo_key is not null, false) as keyed` }),
  successors: nextInLine,

  marks: {
    complete: LINE_CHANGED,
    giveUp: LINE_CHANGED,
    retry: LINE_CHANGED,
    backOff: MARK_AFTER_FAILURE,
  },
  reviews: {
    key: { run: reviewLines("key") },
    // Passing the key clears an old job's mark anyway, so the newest are reviewed first.
    line: { run: reviewLines("line"), newestFirst: true },
    debounce: { run: reviewDebounced },
  },
  services: (host) => [sweeping(host, markStrandedLines)],

  onRetry: (tables) => ({ where: isNewestOfLine(tables) }),
  cancellable: BLOCKS_LINE,
  keeps: () => BLOCKS_LINE,
};

// One mark gets a line looked at, however many jobs join it. A job with a `uniqueKey` may turn out
// a duplicate, so it cannot carry the mark for others.
function markEachLineOnce(jobs: NewJob[]): void {
  const marked = new Set<unknown>();
  for (const { row } of jobs) {
    if (row.to_review !== "line") continue;
    if (marked.has(row.fifo_key)) row.to_review = undefined;
    else if (row.unique_key === undefined) marked.add(row.fifo_key);
  }
}
