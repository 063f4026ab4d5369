import type { LeaseState } from "../core/settle/fence.js";
import { leaseLost } from "../core/settle/outcomes.js";
import { JobsError } from "../errors.js";
import {
  eventOf,
  failedWith,
  type HeldJob,
  jobsOf,
  type Outcome,
  RELEASE,
  stateAfter,
  type Task,
} from "./held-job.js";
import type { Host } from "./hooks.js";
import { reportEnd } from "./reporting/report-end.js";
import { Executor, type Handled } from "./running/executor.js";
import type { Isolate } from "./running/fresh-context.js";
import { Leases } from "./running/leases.js";
import { type OutcomeHooks, OutcomeWriter } from "./settling/outcome-writer.js";

export interface PipelineHooks extends Pick<OutcomeHooks, "fetcherFor"> {
  isolate: Isolate;
  /** There may be room for more jobs, or nothing left to do. */
  onProgress(): void;
  /** The worker no longer holds this job. */
  onFinished(job: HeldJob, state: LeaseState): void;
  onSuspectEnded(): void;
  /**
   * Called when a job's outcome cannot be stored for now. Returning true abandons the job, which suits a
   * drain whose caller is waiting. With false the worker keeps trying, and if its token still holds when
   * it succeeds, the job need not run again.
   */
  abandons(error: unknown): boolean;
}

/**
 * Takes claimed jobs through to their end: the executor runs them, the writer stores their outcomes, and
 * `Leases` renews their leases all the way. A job leaves the pipeline only when the database says what
 * became of it, and only then is its event emitted.
 */
export class Pipeline {
  readonly executor: Executor;
  readonly writer: OutcomeWriter;
  readonly leases: Leases;

  readonly #host: Host;
  readonly #hooks: PipelineHooks;

  constructor(host: Host, handled: Handled[], hooks: PipelineHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.leases = new Leases(host, {
      onEnded: (job, state) => {
        this.#finish(job, state);
        hooks.onProgress();
      },
      onUnreachable: (job) => this.#cutOff(job),
    });
    this.executor = new Executor(host, handled, {
      isolate: hooks.isolate,
      confirm: (job) => this.leases.confirm(job),
      onCommitted: (job, instead) => {
        job.outcome ??= instead;
        this.#finish(job, instead ? stateAfter(instead) : "completed");
      },
      settle: (job, outcome) => this.#settle(job, outcome),
      onRoom: hooks.onProgress,
      onSuspectEnded: hooks.onSuspectEnded,
    });
    this.writer = new OutcomeWriter(host, {
      onDone: (job, state) => this.#finish(job, state),
      onRefused: (job, error) => {
        if (hooks.abandons(error)) this.#drop(job);
        else host.reporter.error("store finished jobs", error);
      },
      onProgress: hooks.onProgress,
      hasQueued: (spec) => handled.some((name) => name.spec === spec && name.load.queued > 0),
      fetcherFor: hooks.fetcherFor,
    });
  }

  get empty(): boolean {
    return this.leases.held.size === 0 && this.executor.idle && this.writer.idle;
  }

  /** Takes the jobs of one claim. Those in `unwanted` are released at once. */
  take(tasks: Task[], unwanted: HeldJob[] = []): void {
    const jobs = jobsOf(tasks);
    this.writer.reclaimed(jobs);
    this.leases.add(jobs);
    this.leases.add(unwanted);
    for (const job of unwanted) this.#settle(job, RELEASE);
    this.executor.add(tasks);
    const dispatch = (): void => this.executor.dispatch();
    // With a backlog, the next claim goes out first, so that Postgres works while handlers do.
    if (jobs[0]?.prefetched) setImmediate(() => setImmediate(dispatch));
    else dispatch();
  }

  stop(): void {
    this.executor.stop();
    this.leases.stop();
    this.writer.stop();
  }

  #settle(job: HeldJob, outcome: Outcome): void {
    if (!job.finished) this.writer.add(job, outcome);
  }

  #finish(job: HeldJob, state: LeaseState): void {
    if (!this.#drop(job)) return;
    // A job that `job.complete` has completed keeps its slot until the handler returns.
    if (!job.outcome && !(state === "completed" && job.execution)) {
      const cancelled =
        state === "cancelled" && new JobsError("CANCELLED", "The job was cancelled.");
      this.executor.remove(job, cancelled || leaseLost(eventOf(job)));
    }
    this.#hooks.onFinished(job, state);
    reportEnd(this.#host.reporter, job, state);
  }

  #drop(job: HeldJob): boolean {
    if (!this.leases.remove(job)) return false;
    job.finished = true;
    this.writer.remove(job);
    return true;
  }

  // The database has been unreachable for the job's whole lease. This worker is alive, so the job did
  // not kill it. If the worker can put the job back before another recovers it, the job is not charged
  // with a lost worker.
  #cutOff(job: HeldJob): void {
    const message = "The worker could not reach the database for a whole lease.";
    const thrown = new JobsError("DATABASE_ERROR", message);
    if (this.#hooks.abandons(thrown)) {
      this.#finish(job, "lost");
    } else if (!job.outcome) {
      const outcome = failedWith(job, { thrown, how: "lost" });
      if (outcome.retryIn !== null) outcome.retryIn = 0; // no backoff
      this.executor.remove(job, leaseLost(eventOf(job)), outcome);
    }
    this.#hooks.onProgress();
  }
}
