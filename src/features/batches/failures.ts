// Decides what becomes of a batch's jobs when its handler throws or times out.
//
// The cause is either some job in the batch, or something that all the jobs need, such as an outside
// service. The error does not say which, but later calls do. At first the jobs are released to run in
// smaller and smaller batches, so that a bad job ends up alone while the others complete. If instead one
// job after another fails alone, and none completes, that counts as an outage. A batch that throws then
// backs off as a whole, and a few of its jobs run alone as probes. The first completion ends the outage.
import { isPermanent } from "../../errors.js";
import { type Failed, failedWith, type HeldJob, type Outcome } from "../../worker/held-job.js";
import { smallerThan } from "./grouping.js";

/** It is an outage once this many different jobs have failed alone. Fewer may just be bad jobs in a row. */
const OUTAGE_AFTER = 16;
/** The most keys of `by` whose failures are remembered. */
const MAX_KEYS = 1_000;

/** The failures of a name, or of one key of its `by`, since a job of theirs last completed. */
class Streak {
  readonly failedAlone = new Set<number>();
  /** The backoff for each attempt number, so that jobs which backed off in different calls fall due together. */
  readonly rounds = new Map<number, { retryAt: number; probesLeft: number }>();

  get isOutage(): boolean {
    return this.failedAlone.size >= OUTAGE_AFTER;
  }
}

/** What one worker remembers of the failed calls of one name's handler. */
export class FailureHistory {
  #ofName: Streak | undefined;
  /** One tenant's service can be down while those of the others answer. */
  readonly #ofKey = new Map<string | undefined, Streak>();

  noteCompletion(key: string | undefined): void {
    this.#ofName = undefined;
    this.#ofKey.delete(key);
  }

  /** The outcome for one of the `size` jobs of a call that threw, or undefined for an ordinary failure. */
  outcomeOf(
    job: HeldJob,
    { size, key }: { size: number; key: string | undefined },
    thrown: unknown,
    how: "threw" | "timed_out",
  ): Outcome | undefined {
    const outage = isPermanent(thrown) ? undefined : this.outageOf(key);
    if (size === 1) {
      if (outage) return { ...failedWith(job, { thrown, how }), note: { batchLimit: null } };
      if (!isPermanent(thrown)) this.#noteFailedAlone(job, key);
      return undefined;
    }
    // Only a job that runs alone can fail for good, so on its last attempt it is split off even in an outage.
    const { attempt, allowed } = job.row;
    if (!outage || attempt >= (allowed ?? job.spec.maxAttempts))
      return runAgainIn(smallerThan(size));
    return backOff(outage, job, failedWith(job, { thrown, how: "lost" }));
  }

  outageOf(key: string | undefined): Streak | undefined {
    return [this.#ofName, this.#ofKey.get(key)].find((streak) => streak?.isOutage);
  }

  #noteFailedAlone({ id }: HeldJob, key: string | undefined): void {
    const ofKey = this.#ofKey.get(key) ?? new Streak();
    this.#ofKey.set(key, ofKey);
    if (this.#ofKey.size > MAX_KEYS) this.#ofKey.delete(this.#ofKey.keys().next().value);
    this.#ofName ??= new Streak();
    for (const streak of [this.#ofName, ofKey]) streak.failedAlone.add(id);
  }
}

/** The outcome that releases a job at once, with no attempt spent, to run again in a batch of at most this size. */
export function runAgainIn(batchLimit: number): Outcome {
  return { kind: "release", snooze: null, note: { batchLimit } };
}

// The number of probes doubles with each attempt, as the backoff does. So if the cause is in the jobs
// after all, a good job among thousands of bad ones is still found.
function backOff({ rounds }: Streak, { row }: HeldJob, failed: Failed): Outcome {
  const now = performance.now();
  let round = rounds.get(row.attempt);
  if (!round || round.retryAt < now) {
    round = { retryAt: now + (failed.retryIn as number), probesLeft: 2 ** (row.attempt - 1) };
    rounds.set(row.attempt, round);
  }
  if (round.probesLeft-- > 0) return runAgainIn(1);
  return { ...failed, retryIn: round.retryAt - now, note: { batchLimit: null } };
}
