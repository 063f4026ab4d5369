import { isRefusal, resultJson } from "../../core/settle/outcomes.js";
import type { Handle, Query } from "../../db/handle.js";
import { isOutage } from "../../db/query-error.js";
import { Cutoff } from "../../db/transactions/cutoff.js";
import { JobsError } from "../../errors.js";
import { checkFunction, type Duration, waitDuration } from "../../options.js";
import { type MaybePromise, parse } from "../../payloads/validate.js";
import type { Handler, Job, RunOutcomeName, Snoozed } from "../../types/job.js";
import {
  type ExecutionView,
  eventOf,
  type Failed,
  failedWith,
  type HeldJob,
  NO_RESULT,
  type Outcome,
  type Park,
  type Restart,
} from "../held-job.js";
import { label } from "../reporting/reporter.js";
import type {
  Host,
  Middleware,
  PrepareWrites,
  RunEnding,
  Running,
  WorkerFeature,
} from "../seams.js";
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

/** What all the executions of a worker share. */
export interface ExecutionContext {
  host: Host;
  middleware: Middleware | undefined;
  beforeHandler: NonNullable<WorkerFeature["beforeHandler"]>[];
  handlerJob: HandlerJob;
  /** Renews the job's lease, and resolves once that has worked, which a locked row delays. */
  confirm(job: HeldJob): Promise<void>;
  /** Its own transaction has completed the job, or stored this other outcome. */
  onCommitted(job: HeldJob, instead: Outcome | undefined): void;
}

/** The slot in which a run takes place. */
export interface Slot {
  readonly startedAt: number;
  /** With no outcome there is nothing left to store. */
  onEnd(execution: Execution, outcome: Outcome | undefined): void;
}

/** One run of a handler for one job. Whatever settles the job first wins. */
export class Execution implements BatchRun, WorkflowRun, ExecutionView {
  readonly host: Host;
  readonly job: HeldJob;
  exclusiveTx: Handle | undefined;
  databaseFault: { error: unknown } | undefined;
  recordedFailure: Failed | undefined;
  overrideFailure: FailureOverride | undefined;
  returnToMiddleware: (() => void) | undefined;
  inMiddleware = false;
  handlerJob: Job | undefined;
  continuation: Continuation | undefined;
  progressedAt: number | undefined;

  readonly #slot: Slot;
  readonly #context: ExecutionContext;
  #cutoffIfMade: Cutoff | undefined;
  /** How the handler has settled the job, or is settling it. */
  #settled: Outcome | "committing" | "committed" | undefined;
  /** Why the last `job.complete` failed. It counts even if the handler swallows it. */
  #failure: { thrown: unknown } | undefined;
  /** The library's own refusals of a payload, result or step, unlike those that a handler passes on. */
  #permanentErrors: Set<unknown> | undefined;
  /** What the job's own transaction has stored, if that was no completion. */
  #instead: Outcome | undefined;
  #returned = false;
  /** True once the handler and all middleware have ended. */
  #finishing = false;
  #committing: Promise<void> | undefined;
  #writes: Set<Promise<unknown>> | undefined;
  #endListeners: Parameters<Running["onEnd"]>[0][] | undefined;

  constructor(context: ExecutionContext, job: HeldJob, slot: Slot) {
    this.#context = context;
    this.#slot = slot;
    this.host = context.host;
    this.job = job;
    job.execution = this;
    job.startedAt = slot.startedAt;
  }

  /**
   * An attempt from start to end. Most steps are skipped for a plain job, each saving an `await`.
   * called-from.ts knows this method by its name.
   */
  async awaitJobHandler(handler: Handler): Promise<void> {
    const { job, host } = this;
    const { middleware } = this.#context;
    let value: unknown;
    let threw: { thrown: unknown } | undefined;
    try {
      if (job.row.losses > 0 || (job.spec.lease ?? 0) > host.lease) await this.confirmLease();
      host.reporter.emit("started", eventOf(job));
      for (const prepare of this.#context.beforeHandler) {
        const preparing = prepare(this);
        if (preparing) await preparing;
      }
      value = await (middleware
        ? middleware(this, () => this.#call(handler))
        : this.#call(handler));
    } catch (thrown) {
      threw = { thrown };
    }
    if (!this.returnToMiddleware) this.handlerEnded(threw ?? { value });
    this.#finishing = true;
    while (this.#committing || this.#writes?.size) await (this.#committing ?? this.tracked);
    if (this.job.endedAt !== undefined) return;

    const outcome = this.#outcome(value, threw);
    this.#end(outcome instanceof Promise ? await outcome : outcome);
  }

  /** Calls the app's own handler, inside any middleware. */
  callHandler(handler: Handler, job: Job): unknown {
    return this.continuation?.resume() ?? handler(job);
  }

  handlerEnded(end: HandlerEnd): void {
    this.continuation?.handlerEnded(this, end);
    this.#returned = true;
  }

  #call(handler: Handler): unknown {
    const { spec, row } = this.job;
    const json = row.payload as string;
    row.payload = null; // so that a large one is not kept twice
    const call = (payload: unknown): unknown => {
      if (this.job.endedAt !== undefined) return undefined;
      const job = this.#context.handlerJob(this, payload);
      this.handlerJob = job;
      return "hasMiddleware" in handler ? handler(job) : this.callHandler(handler, job);
    };
    const payload = this.#checked(() =>
      parse({ name: spec.name, part: "payload" }, spec.payload, json),
    );
    return payload instanceof Promise ? payload.then(call) : call(payload);
  }

  #outcome(
    value: unknown,
    threw: { thrown: unknown } | undefined,
  ): MaybePromise<Outcome | undefined> {
    if (this.#settled) {
      const event = eventOf(this.job);
      const text = `${label(event)} threw after it was settled`;
      if (threw) this.host.reporter.log("error", text, event, { error: threw.thrown });
      return this.#putOff;
    }
    if (this.recordedFailure) return this.recordedFailure;
    const failure = threw ?? this.#failure;
    if (failure) return this.#failed(failure.thrown);
    try {
      const result = this.resultOf(value);
      if (!(result instanceof Promise)) return completed(result);
      return result.then(completed, (thrown) => this.#failed(thrown));
    } catch (thrown) {
      return this.#failed(thrown);
    }
  }

  #failed(thrown: unknown, how: "threw" | "timed_out" = "threw"): Outcome {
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

  #end(outcome: Outcome | undefined, reason?: JobsError): void {
    if (this.job.endedAt !== undefined) return;
    this.job.endedAt = performance.now();
    this.job.execution = undefined;
    // A plain job that kept it would cost a drain a tenth of its rate in garbage collection.
    if (!this.continuation) this.handlerJob = undefined;
    if (this.#endListeners)
      for (const listener of this.#endListeners) listener(this.#ending(outcome), reason);
    this.#slot.onEnd(this, outcome);
  }

  #ending(stored: Outcome | undefined): RunEnding {
    const outcome = this.#settled === "committed" ? (this.#instead ?? NO_RESULT) : stored;
    if (outcome?.kind === "fail") return outcome;
    if (outcome?.kind === "complete") return "completed";
    if (outcome?.kind === "park") return "parked";
    if (outcome?.kind === "restart") return "restarted";
    return outcome && outcome === this.#settled ? "snoozed" : "interrupted";
  }

  /** `outcome` is stored unless the handler has settled the job. A timeout makes its own. */
  interrupt(reason: JobsError, outcome?: Outcome): void {
    if (this.job.endedAt !== undefined) return;
    // A handler that has returned has succeeded, whatever the steps do that it left running.
    const isOutOfTime = reason.code === "TIMED_OUT" || reason.code === "STOPPED";
    if (isOutOfTime && this.#finishing && !this.#committing && this.continuation?.cutShort())
      return;
    const fallback = reason.code === "TIMED_OUT" ? this.#failed(reason, "timed_out") : outcome;
    const stores = fallback && this.#settled !== "committed";
    this.#end(stores ? (this.#putOff ?? this.recordedFailure ?? fallback) : undefined, reason);
    this.#cutoff.abort(reason);
  }

  snooze(wait: Duration): Promise<Snoozed> {
    const snooze = this.#checked(() => waitDuration("job.snooze: the duration", wait), isBadOption);
    const later = this.#whenItMay("snooze", (run) => run.snooze(wait));
    if (later) return later as Promise<Snoozed>;
    this.#settled = { kind: "release", snooze };
    return Promise.resolve(undefined as unknown as Snoozed);
  }

  complete(fn: (tx: unknown) => unknown): Promise<unknown> {
    checkFunction("job.complete: the argument", fn);
    const later = this.#whenItMay("complete", (run) => run.complete(fn));
    if (later) return later;

    const transaction: Running["transaction"] = (work, prepare) => this.transaction(work, prepare);
    // called-from.ts knows this method by its name.
    const { awaitJobCompletion } = { awaitJobCompletion: async (tx: Handle) => await fn(tx) };
    return completeTogether([this], transaction, awaitJobCompletion, (value) => [value]);
  }

  restart(outcome: Promise<Restart>): Promise<unknown> {
    const settling = outcome.then((restart) => {
      const again = (run: WorkflowRun): Promise<unknown> => run.restart(outcome);
      // A handler that has not awaited it has returned by now, which is not too late.
      const later = this.#whenItMay("restart", again);
      if (!later) this.#settled = restart;
      return later;
    });
    // Like a failed `job.complete`, a refused payload counts even if the handler swallows it.
    outcome.catch((thrown) => {
      this.#failure = { thrown: isRefusal(thrown) ? this.permanent(thrown) : thrown };
    });
    return this.stage === "parked" ? settling : this.track(settling);
  }

  /** What `next` gives to the app's middleware. It throws the error of a `job.complete` that the handler swallowed. */
  outcomeSoFar(): RunOutcomeName {
    if (this.#failure && !this.#settled) throw this.#failure.thrown;
    const { stage } = this;
    if (stage === "parked" || stage === "snoozed") return stage;
    if (stage === "restarting" || this.#instead?.kind === "restart") return "restarted";
    return this.job.endedAt === undefined ? "completed" : "interrupted";
  }

  /** The answer to `job.complete`, `job.snooze` or `job.restart`, unless that can settle the job here and now. */
  #whenItMay(
    how: Settling,
    again: (run: WorkflowRun) => Promise<unknown>,
  ): Promise<unknown> | undefined {
    // Middleware goes on after every park, so it would have the job taken back for ever.
    const continuation =
      this.continuation && !this.calledByMiddleware ? this.continuation : undefined;
    const waiting = continuation?.beforeSettling(how);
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
    this.#settled = outcome;
    if (this.returnToMiddleware) this.returnToMiddleware();
    else this.#end(outcome);
  }

  refuse(error: JobsError, permanent: boolean): void {
    if (this.#putOff) this.#settled = undefined;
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
    this.#settled = "committing";
    this.#committing = transaction.then(
      () => {
        this.#committing = undefined;
        this.#settled = "committed";
        this.#instead = this.recordedFailure ?? instead?.();
        this.#context.onCommitted(this.job, this.#instead);
      },
      (thrown) => {
        this.#committing = undefined;
        this.#settled = undefined;
        this.#failure = { thrown };
      },
    );
  }

  resultOf(value: unknown): MaybePromise<string | undefined> {
    return this.#checked(() => resultJson(this.job.spec, value));
  }

  transaction<T>(fn: (tx: Handle) => unknown, prepare: PrepareWrites<T>): Promise<T> {
    return jobTransaction([this], this.#cutoff, fn, prepare);
  }

  confirmLease(): Promise<void> {
    return this.#cutoff.race(this.#context.confirm(this.job));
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
    if (this.#putOff?.kind === "park") return "parked";
    if (this.job.endedAt !== undefined || this.#settled === "committed") return "over";
    if (this.#putOff?.kind === "restart") return "restarting";
    if (this.#settled) return this.#settled === "committing" ? "completing" : "snoozed";
    return this.#returned ? "over" : "running";
  }

  get calledByMiddleware(): boolean {
    return this.inMiddleware && calledFrom("awaitJobMiddleware");
  }

  get tracked(): Promise<unknown> | undefined {
    return this.#writes?.size ? Promise.allSettled(this.#writes) : undefined;
  }

  get signal(): AbortSignal {
    return this.#cutoff.signal;
  }

  tooLate(method: string): unknown {
    if (this.job.endedAt === undefined && !this.#settled) return undefined;
    if (this.#cutoffIfMade?.aborted) return this.#cutoffIfMade.reason;
    return new JobsError("ALREADY_SETTLED", `job.${method}() came after the job was settled.`);
  }

  permanent<Thrown>(error: Thrown): Thrown {
    this.#permanentErrors = (this.#permanentErrors ?? new Set()).add(error);
    return error;
  }

  track<T>(work: Promise<T>): Promise<T> {
    this.#writes ??= new Set();
    const forget = (): unknown => this.#writes?.delete(work);
    this.#writes.add(work);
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

  /** A snooze, a restart or a park. */
  get #putOff(): Outcome | undefined {
    return typeof this.#settled === "object" ? this.#settled : undefined;
  }

  #checked<T>(check: () => T, isFinal = isRefusal): T {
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

function completed(result: string | undefined): Outcome {
  return result === undefined ? NO_RESULT : { kind: "complete", result };
}
