import type { Spec } from "../../core/hooks.js";
import { inspect } from "../../core/settle/fence.js";
import type { Handle } from "../../db/handle.js";
import { Cutoff } from "../../db/transactions/cutoff.js";
import { JobsError } from "../../errors.js";
import { checkFunction } from "../../options.js";
import type { Batch, BatchHandler, BatchJob, FailedJob } from "../../types/batch.js";
import type { Job } from "../../types/job.js";
import { failedWith } from "../../worker/held-job.js";
import type { RunEnding } from "../../worker/hooks.js";
import { quietRejection } from "../../worker/running/handler-job.js";
import type { BatchRun } from "../../worker/running/run-controls.js";
import { completeTogether } from "../../worker/settling/completion.js";
import { jobTransaction } from "../../worker/settling/job-transaction.js";
import { type FailureHistory, runAgainIn } from "./failures.js";
import { smallerThan } from "./grouping.js";

const FAILED = Object.freeze({}) as FailedJob;

/** One call of a batch's handler, with the `batch` object that the handler gets. */
export class Call {
  readonly #runs: BatchRun[];
  /** The list that the handler gets, which it may sort or empty, and a copy in the original order. */
  readonly #jobs: BatchJob[];
  readonly #given: BatchJob[];
  readonly #cutoff = new Cutoff();
  /** How far `batch.complete` has come. From `storing` on, no job can be failed any more. */
  #stage: "open" | "completing" | "storing" | "over" = "open";
  #completion: Promise<unknown> | undefined;
  /** True once this call's error has been logged, or need not be. */
  #logged = false;
  readonly #isInOutage: () => boolean;

  /** `key` is what `by` gives for these jobs. */
  constructor(runs: BatchRun[], jobs: Job[], history: FailureHistory, key: string | undefined) {
    this.#runs = runs;
    this.#isInOutage = () => history.outageOf(key) !== undefined;
    this.#jobs = runs.map((run, place) => this.#member(run, jobs[place] as Job));
    this.#given = [...this.#jobs];
    const call = { size: runs.length, key };
    const overrideFailure: BatchRun["overrideFailure"] = (job, thrown, how) =>
      history.outcomeOf(job, call, thrown, how);
    let left = runs.length;
    const onEnd = (ending: RunEnding, reason?: JobsError): void => {
      if (ending === "completed") history.noteCompletion(key);
      if (--left > 0 || !reason) return;
      if (reason.code === "TIMED_OUT") this.#logFailure(reason);
      this.#cutoff.abort(reason);
    };
    for (const run of runs) {
      run.overrideFailure = overrideFailure;
      run.onEnd(onEnd);
    }
  }

  /**
   * Gives each job's result, if the definition keeps one and `batch.complete` has not stored it.
   * called-from.ts knows this method by its name.
   */
  async awaitJobHandler(handler: BatchHandler): Promise<Map<BatchRun, unknown> | undefined> {
    if (this.#runs.length === 0) return undefined;
    const batch: Batch = {
      jobs: this.#jobs,
      signal: this.#cutoff.signal,
      complete: ((fn: (tx: Handle) => unknown) => this.#complete(fn)) as Batch["complete"],
    };
    try {
      const value = await handler(batch);
      if (this.#completion || !this.#spec.result) return undefined;
      const results = this.#resultsIn(value);
      return new Map(this.#runs.map((run, place) => [run, results[place]]));
    } catch (error) {
      const committed = await this.#completion?.then(
        () => true,
        () => false,
      );
      if (committed && this.#runs.length > 1) {
        this.#log("error", "threw after it was settled", error);
        return undefined;
      }
      this.#logFailure(error);
      throw error;
    } finally {
      await this.#completion?.catch((error) => this.#logFailure(error));
      this.#stage = "over";
    }
  }

  get #spec(): Spec {
    return (this.#runs[0] as BatchRun).job.spec;
  }

  #member(run: BatchRun, job: Job): BatchJob {
    const fail = (thrown: unknown): FailedJob => {
      if (this.#stage === "storing" || this.#stage === "over") throw tooLate("job.fail");
      run.recordedFailure ??= failedWith(run.job, { thrown });
      return FAILED;
    };
    return Object.assign(job, NOT_IN_A_BATCH, { fail });
  }

  #complete(fn: (tx: Handle) => unknown): Promise<unknown> {
    checkFunction("batch.complete: the argument", fn);
    const { aborted, reason } = this.#cutoff;
    if (this.#stage !== "open" || aborted) {
      return quietRejection(aborted ? reason : tooLate("batch.complete"));
    }

    const runs = this.#runs;
    const failedBefore = runs.map((run) => run.recordedFailure);
    const restoreFailures = (): void => {
      for (const [place, run] of runs.entries()) run.recordedFailure = failedBefore[place];
    };
    const callback = (tx: Handle): unknown => {
      // If the transaction rolls back so that the app can go on, it calls `fn` again. A job that `fn`
      // failed the first time may succeed then.
      restoreFailures();
      this.#stage = "completing";
      return fn(tx);
    };
    const resultsIn = (value: unknown): readonly unknown[] => {
      this.#stage = "storing";
      return this.#spec.result ? this.#resultsIn(value) : [];
    };
    const onRollback = async (error: unknown): Promise<never> => {
      if (await this.#lostAJob(error)) {
        restoreFailures();
        this.#releaseTheRest();
      }
      throw error;
    };
    this.#stage = "completing";
    this.#completion = completeTogether(
      runs,
      (work, prepare) => jobTransaction(runs, this.#cutoff, work, prepare).catch(onRollback),
      callback,
      resultsIn,
    );
    // The handler may catch the error, and then fail some jobs or try again.
    this.#completion.catch(() => {
      if (this.#stage !== "over") this.#stage = "open";
    });
    return this.#completion;
  }

  /**
   * Releases the other jobs of a batch that could not commit because one job was cancelled or lost its lease.
   * They run together again, unless they have run in a batch before. In that case they are split, or a
   * stream of cancels could keep a slow batch from ever committing.
   */
  #releaseTheRest(): void {
    const { length } = this.#runs;
    const ranBefore = this.#runs.some(({ job }) => job.row.ranBefore);
    const outcome = runAgainIn(ranBefore ? smallerThan(length) : length);
    this.#logged = true;
    for (const run of this.#runs) {
      run.overrideFailure = () => outcome;
      run.databaseFault = undefined;
    }
  }

  /**
   * True if the worker really no longer holds one of the jobs. The error alone is no proof, because the
   * app's callback can throw these codes too, and its jobs would then be released for ever.
   */
  async #lostAJob(error: unknown): Promise<boolean> {
    const suggestsIt =
      error instanceof JobsError && ["LEASE_LOST", "CANCELLED"].includes(error.code);
    if (!suggestsIt || this.#runs.length === 1) return false;
    const { database, tables } = (this.#runs[0] as BatchRun).host;
    const jobs = this.#runs.map((run) => run.job);
    const states = await database.withoutWaiting((db) => inspect(db, tables, jobs)).catch(() => []);
    return states.some((state) => state !== "processing");
  }

  /** Puts results back in the order of the runs, if the handler has sorted its list. */
  #inOriginalOrder(values: unknown[]): unknown[] {
    const byJob = new Map(this.#jobs.map((job, at) => [job, values[at]]));
    const whole = this.#given.every((job) => byJob.has(job));
    return whole ? this.#given.map((job) => byJob.get(job)) : values;
  }

  #resultsIn(value: unknown): readonly unknown[] {
    const { length } = this.#runs;
    if (Array.isArray(value) && value.length === length) return this.#inOriginalOrder(value);
    if (this.#runs.every((run) => run.recordedFailure)) return [];
    const got = Array.isArray(value) ? `${value.length}` : "no array";
    const error = new JobsError(
      "INVALID_RESULT",
      `A batch of "${this.#spec.name}" has to give an array with a result for each of its ${length} jobs, in the order of batch.jobs, but gave ${got}.`,
    );
    throw length === 1 ? (this.#runs[0] as BatchRun).permanent(error) : error;
  }

  /** Logs why a batch failed. Its jobs are mostly just released, so their own attempts may never show this error. */
  #logFailure(error: unknown): void {
    if (this.#runs.length === 1 || this.#logged || this.#cutoff.aborted) return;
    this.#logged = true;
    const next = this.#isInOutage()
      ? "as many single jobs have before it, so this counts as an outage"
      : "so its jobs will run again in smaller batches";
    this.#log("warn", `failed, ${next}`, error);
  }

  #log(level: "warn" | "error", what: string, error: unknown): void {
    const { name } = this.#spec;
    const text = `A batch of ${this.#runs.length} jobs of "${name}" ${what}`;
    (this.#runs[0] as BatchRun).host.reporter.log(level, text, { name }, { error });
  }
}

function tooLate(method: string): JobsError {
  return new JobsError("ALREADY_SETTLED", `${method}() came after the batch was settled.`);
}

const NOT_IN_A_BATCH = Object.fromEntries(
  [
    "complete",
    "snooze",
    "step",
    "sleep",
    "receive",
    "call",
    "callMany",
    "race",
    "stream",
    "restart",
  ].map((method) => [
    method,
    () => {
      throw new JobsError(
        "UNSUPPORTED",
        `A job in a batch has no ${method}(). Use batch.complete() and job.fail(), or worker.handle().`,
      );
    },
  ]),
);
