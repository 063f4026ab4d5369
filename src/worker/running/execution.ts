import { isRefusal, resultJson } from "../../core/settle/outcomes.js";
import type { Handle, Query } from "../../db/handle.js";
import { isOutage } from "../../db/query-error.js";
import { Cutoff } from "../../db/transactions/cutoff.js";
import { JobsError } from "../../errors.js";
import { checkFunction, type Duration, waitDuration } from "../../options.js";
import type { MaybePromise } from "../../payloads/validate.js";
import type { Handler, Job, RunOutcomeName, Snoozed } from "../../types/job.js";
import {
  type ExecutionView,
  type Failed,
  failedWith,
  type HeldJob,
  type Outcome,
  type Park,
  type Restart,
} from "../held-job.js";
import type { Host, Middleware, PrepareWrites, Running, WorkerFeature } from "../hooks.js";
import { completeTogether } from "../settling/completion.js";
import { jobTransaction } from "../settling/job-transaction.js";
import { calledFrom } from "./called-from.js";
import { type HandlerJob, lastAttempt, quietRejection } from "./handler-job.js";
import type {
  BatchRun,
  Continuation,
  FailureOverride,
  HandlerEnd,
  Settling,
  WorkflowRun,
} from "./run-controls.js";
import { Settlement } from "./settlement.js";

/** What all the runs of a worker share. */
export interface ExecutionContext {
  host: Host;
  middleware: Middleware | undefined;
  beforeHandler: NonNullable<WorkerFeature["beforeHandler"]>[];
  handlerJob: HandlerJob;
  /** Resolves once the job's lease has been renewed, which has to wait while its row is locked. */
  confirm(job: HeldJob): Promise<void>;
  /** The job's own transaction has completed the job, or has stored `instead`. */
  onCommitted(job: HeldJob, instead: Outcome | undefined): void;
}

/** The slot in which a run takes place. */
export interface Slot {
  readonly startedAt: number;
  /** `outcome` is undefined if there is nothing left to store. */
  onEnd(execution: Execution, outcome: Outcome | undefined): void;
}

/**
 * The state of one run of a handler for one job. attempt.ts drives it, and hooks.ts and run-controls.ts
 * describe the members that features use.
 *
 * Several things race to settle the job: the handler's return, `job.complete`, `job.snooze`, a park, a timeout,
 * a cancel and a stop. The first one wins, and a later call by the handler is rejected.
 */
export class Execution implements BatchRun, WorkflowRun, ExecutionView {
  readonly context: ExecutionContext;
  readonly host: Host;
  readonly job: HeldJob;
  readonly settlement: Settlement = new Settlement();
  handlerJob: Job | undefined;
  exclusiveTx: Handle | undefined;
  openCallbacks = 0;
  databaseFault: { error: unknown } | undefined;
  recordedFailure: Failed | undefined;
  overrideFailure: FailureOverride | undefined;
  returnToMiddleware: (() => void) | undefined;
  inMiddleware = false;
  continuation: Continuation | undefined;
  progressedAt: number | undefined;

  readonly #slot: Slot;
  #cutoffIfMade: Cutoff | undefined;
  /** The library's own errors for this job's payload, result or steps. The same error from another job may be retried. */
  #permanentErrors: Set<unknown> | undefined;
  #handlerHasEnded = false;
  #middlewareHasEnded = false;
  #trackedWork: Set<Promise<unknown>> | undefined;
  #endListeners: Parameters<Running["onEnd"]>[0][] | undefined;

  constructor(context: ExecutionContext, job: HeldJob, slot: Slot) {
    this.context = context;
    this.#slot = slot;
    this.host = context.host;
    this.job = job;
    job.execution = this;
    job.startedAt = slot.startedAt;
  }

  /** Calls the app's own handler, or continues the one that is suspended from an earlier run. */
  callHandler(handler: Handler, job: Job): unknown {
    return this.continuation?.resume() ?? handler(job);
  }

  handlerEnded(end: HandlerEnd): void {
    this.continuation?.handlerEnded(this, end);
    this.#handlerHasEnded = true;
  }

  /** The handler and all middleware have ended. The app's middleware, if there is any, has called `handlerEnded`. */
  middlewareEnded(end: HandlerEnd): void {
    if (!this.returnToMiddleware) this.handlerEnded(end);
    this.#middlewareHasEnded = true;
  }

  /** The outcome of an attempt that has ended with this error. */
  failureFor(thrown: unknown, how: "threw" | "timed_out" = "threw"): Outcome {
    const { job, databaseFault, recordedFailure, overrideFailure } = this;
    if (recordedFailure) return recordedFailure;
    if (databaseFault) return failedWith(job, { thrown: databaseFault.error, how: "lost" });
    const permanent = this.#permanentErrors?.has(thrown) ?? false;
    const overridden = permanent ? undefined : overrideFailure?.(job, thrown, how);
    if (overridden) return overridden;
    const failed = failedWith(job, { thrown, how, permanent });
    const step = this.continuation?.stepOf(thrown, how === "timed_out");
    if (step !== undefined) failed.error.step = step;
    return failed;
  }

  /** Ends the run, frees its slot, and has `outcome` stored. Only the first call counts. */
  end(outcome: Outcome | undefined, reason?: JobsError): void {
    if (this.hasEnded) return;
    this.job.endedAt = performance.now();
    this.job.execution = undefined;
    // Keeping this for plain jobs would cost a drain a tenth of its rate in garbage collection.
    if (!this.continuation) this.handlerJob = undefined;
    if (this.#endListeners)
      for (const listener of this.#endListeners) listener(this.settlement.ending(outcome), reason);
    this.#slot.onEnd(this, outcome);
  }

  /** `outcome` is stored unless the handler has settled the job. For a timeout, the outcome is a failure. */
  interrupt(reason: JobsError, outcome?: Outcome): void {
    if (this.hasEnded) return;
    // A handler that has returned has succeeded, whatever the steps do that it left running.
    const isOnlyWaiting = this.#middlewareHasEnded && !this.settlement.committing;
    const isOutOfTime = reason.code === "TIMED_OUT" || reason.code === "STOPPED";
    if (isOutOfTime && isOnlyWaiting && this.continuation?.cutShort()) return;
    const fallback = reason.code === "TIMED_OUT" ? this.failureFor(reason, "timed_out") : outcome;
    const stores = fallback && !this.settlement.isCommitted;
    this.end(
      stores ? (this.settlement.deferred ?? this.recordedFailure ?? fallback) : undefined,
      reason,
    );
    this.#cutoff.abort(reason);
  }

  snooze(wait: Duration): Promise<Snoozed> {
    const snooze = this.checked(() => waitDuration("job.snooze: the duration", wait), isBadOption);
    const later = this.#delayOrReject("snooze", (run) => run.snooze(wait));
    if (later) return later as Promise<Snoozed>;
    this.settlement.defer({ kind: "release", snooze });
    return Promise.resolve(undefined as unknown as Snoozed);
  }

  complete(fn: (tx: unknown) => unknown): Promise<unknown> {
    checkFunction("job.complete: the argument", fn);
    const later = this.#delayOrReject("complete", (run) => run.complete(fn));
    if (later) return later;

    const transaction: Running["transaction"] = (work, prepare) => this.transaction(work, prepare);
    // called-from.ts looks for this method's name in stack traces.
    const { awaitJobCompletion } = { awaitJobCompletion: async (tx: Handle) => await fn(tx) };
    return completeTogether([this], transaction, awaitJobCompletion, (value) => [value]);
  }

  restart(outcome: Promise<Restart>): Promise<unknown> {
    const settling = outcome.then((restart) => {
      const again = (run: WorkflowRun): Promise<unknown> => run.restart(outcome);
      // A handler that did not await `job.restart` has returned by now. The restart still counts.
      const later = this.#delayOrReject("restart", again);
      if (!later) this.settlement.defer(restart);
      return later;
    });
    // Like a failed `job.complete`, a refused payload counts even if the handler swallows it.
    outcome.catch((thrown) => {
      this.settlement.failure = { thrown: isRefusal(thrown) ? this.permanent(thrown) : thrown };
    });
    return this.stage === "parked" ? settling : this.track(settling);
  }

  /** What `next` gives to the app's middleware. It throws the error of a `job.complete` that the handler swallowed. */
  outcomeSoFar(): RunOutcomeName {
    const { failure, isSettled, hasRestarted } = this.settlement;
    if (failure && !isSettled) throw failure.thrown;
    const { stage } = this;
    if (stage === "parked" || stage === "snoozed") return stage;
    if (hasRestarted) return "restarted";
    return this.hasEnded ? "interrupted" : "completed";
  }

  /**
   * Gives undefined if `job.complete`, `job.snooze` or `job.restart` may settle the job in this run, now. Otherwise it
   * gives that method's answer: a rejection if it is too late, or the result of calling `again` at the right time.
   */
  #delayOrReject(
    how: Settling,
    again: (run: WorkflowRun) => Promise<unknown>,
  ): Promise<unknown> | undefined {
    const byMiddleware = this.continuation !== undefined && this.calledByMiddleware;
    const continuation = byMiddleware ? undefined : this.continuation;
    const waiting = this.continuation?.beforeSettling(how, byMiddleware);
    if (waiting) {
      const answer = waiting.then(() => again(this));
      answer.catch(() => {});
      return answer;
    }
    if (continuation && continuation.running !== this) return again(continuation.running);
    const late = this.tooLate(how);
    return late ? quietRejection(late) : undefined;
  }

  park(outcome: Park): void {
    this.settlement.defer(outcome);
    if (this.returnToMiddleware) this.returnToMiddleware();
    else this.end(outcome);
  }

  refuse(error: JobsError, permanent: boolean): void {
    this.settlement.dropDeferred();
    this.interrupt(error, failedWith(this.job, { thrown: error, permanent }));
  }

  abort(reason: JobsError): void {
    this.#cutoff.abort(reason);
  }

  forgetFailures(): void {
    const { row } = this.job;
    this.progressedAt = performance.now();
    row.progressedIn = row.attempt;
    row.losses = 0;
    if (row.failures === 0) return;
    row.failures = 0;
    Object.assign(this.handlerJob ?? {}, { maxAttempts: lastAttempt(this.job) });
  }

  settleBy(transaction: Promise<unknown>, instead?: () => Outcome | undefined): void {
    this.settlement.follow(
      transaction,
      () => this.recordedFailure ?? instead?.(),
      (stored) => this.context.onCommitted(this.job, stored),
    );
  }

  resultOf(value: unknown): MaybePromise<string | undefined> {
    if (!this.job.spec.result) return undefined;
    return this.checked(() => resultJson(this.job.spec, value));
  }

  transaction<T>(fn: (tx: Handle) => unknown, prepare: PrepareWrites<T>): Promise<T> {
    return jobTransaction([this], this.#cutoff, fn, prepare);
  }

  confirmLease(): Promise<void> {
    return this.#cutoff.race(this.context.confirm(this.job));
  }

  get read(): Query {
    return (work) => {
      this.databaseFault = undefined;
      const { exclusiveTx, host } = this;
      return (exclusiveTx ? work(exclusiveTx) : host.database.withoutWaiting(work)).catch(
        (error) => {
          if (isOutage(error)) this.databaseFault = { error };
          throw error;
        },
      );
    };
  }

  get stage(): WorkflowRun["stage"] {
    const { deferred, isCommitted, isSettled } = this.settlement;
    if (deferred?.kind === "park") return "parked";
    if (this.hasEnded || isCommitted) return "over";
    if (deferred) return deferred.kind === "restart" ? "restarting" : "snoozed";
    if (isSettled) return "completing";
    return this.#handlerHasEnded ? "over" : "running";
  }

  get hasEnded(): boolean {
    return this.job.endedAt !== undefined;
  }

  get calledByMiddleware(): boolean {
    return this.inMiddleware && calledFrom("awaitJobMiddleware");
  }

  get tracked(): Promise<unknown> | undefined {
    return this.#trackedWork?.size ? Promise.allSettled(this.#trackedWork) : undefined;
  }

  get signal(): AbortSignal {
    return this.#cutoff.signal;
  }

  tooLate(method: string): unknown {
    if (!this.hasEnded && !this.settlement.isSettled) return undefined;
    if (this.#cutoffIfMade?.aborted) return this.#cutoffIfMade.reason;
    return new JobsError("ALREADY_SETTLED", `job.${method}() came after the job was settled.`);
  }

  permanent<Thrown>(error: Thrown): Thrown {
    this.#permanentErrors = (this.#permanentErrors ?? new Set()).add(error);
    return error;
  }

  track<T>(work: Promise<T>): Promise<T> {
    this.#trackedWork ??= new Set();
    const forget = (): unknown => this.#trackedWork?.delete(work);
    this.#trackedWork.add(work);
    work.then(forget, forget);
    return work;
  }

  onEnd(listener: Parameters<Running["onEnd"]>[0]): void {
    this.#endListeners = [...(this.#endListeners ?? []), listener];
  }

  get #cutoff(): Cutoff {
    this.#cutoffIfMade ??= new Cutoff();
    return this.#cutoffIfMade;
  }

  /** Runs one of the library's checks. If `isFinal` is true of its error, that error fails the job for good. */
  checked<T>(check: () => T, isFinal = isRefusal): T {
    const note = (error: unknown): void => {
      if (isFinal(error)) this.permanent(error);
    };
    try {
      const value = check();
      if (value instanceof Promise) value.catch(note);
      return value;
    } catch (error) {
      note(error);
      throw error;
    }
  }
}

function isBadOption(error: unknown): boolean {
  return error instanceof JobsError && error.code === "INVALID_OPTION";
}
