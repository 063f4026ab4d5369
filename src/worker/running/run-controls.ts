// The parts of a run that only workflows and batches use. Other features need only `Running`.
import type { Handle } from "../../db/handle.js";
import type { JobsError } from "../../errors.js";
import type { Duration } from "../../options.js";
import type { MaybePromise } from "../../payloads/validate.js";
import type { Job } from "../../types/job.js";
import type { Failed, HeldJob, Outcome, Park, Restart } from "../held-job.js";
import type { Running } from "../hooks.js";

/** A run that can open a transaction for its job. */
export interface TransactionalRun extends Running {
  /**
   * The handler's open transaction, on a database with a single connection, such as PGlite. While
   * it is set, every query has to go through it, because a query outside it would wait for ever.
   */
  exclusiveTx: Handle | undefined;
  /** How many of the run's transactions are inside their callbacks now. */
  openCallbacks: number;
  /** A database error that is not the handler's fault. If the attempt then fails, it counts as `lost`. */
  databaseFault: { error: unknown } | undefined;
  /** Resolves once the job's lease has been renewed, which has to wait while its row is locked. */
  confirmLease(): Promise<void>;
}

/** A run whose job can be completed in one transaction with the jobs of other runs. */
export interface BatchRun extends TransactionalRun {
  /** What `job.fail` has recorded. It is stored whatever the handler goes on to do. */
  recordedFailure: Failed | undefined;
  overrideFailure: FailureOverride | undefined;
  /** The JSON to store for this result. It throws if the definition's schema refuses the value. */
  resultOf(value: unknown): MaybePromise<string | undefined>;
  /**
   * Tells the run that a transaction is storing the job's outcome. Once that has committed,
   * `instead` gives the outcome that was stored in place of a completion, if there was one.
   */
  settleBy(transaction: Promise<unknown>, instead?: () => Outcome | undefined): void;
}

/** Gives the outcome to store in place of a throw or a timeout that another job may have caused. */
export type FailureOverride = (
  job: HeldJob,
  thrown: unknown,
  how: "threw" | "timed_out",
) => Outcome | undefined;

/** A run whose handler has steps, and so can park its job and continue in a later run. */
export interface WorkflowRun extends TransactionalRun {
  /** The `job` object that the handler was called with. */
  readonly handlerJob: Job | undefined;
  continuation: Continuation | undefined;
  /** How far the run has come. It is `over` once the handler has returned or been interrupted. */
  readonly stage: "running" | "completing" | "snoozed" | "restarting" | "parked" | "over";
  /** When the run last stored work that a later run need not repeat, by `performance.now()`. */
  progressedAt: number | undefined;
  /** Lets the app's middleware continue as if the handler had returned. Undefined without middleware. */
  returnToMiddleware: (() => void) | undefined;
  /** True if the code that reads this property is the app's middleware, and not its handler. */
  readonly calledByMiddleware: boolean;
  /** Resolves once the work that is tracked now has ended. Undefined if there is none. */
  readonly tracked: Promise<unknown> | undefined;
  /** `job.complete` and `job.snooze`. */
  complete(fn: (tx: unknown) => unknown): Promise<unknown>;
  snooze(wait: Duration): Promise<unknown>;
  /** Has this outcome stored once the handler has ended, as a snooze is. */
  restart(outcome: Promise<Restart>): Promise<unknown>;
  /** Ends the run with this outcome. The handler stays suspended at its `await`. */
  park(outcome: Park): void;
  /** Fails the attempt at once, even if the handler has already snoozed or restarted the job. */
  refuse(error: JobsError, permanent: boolean): void;
  /** Fires the handler's signal without ending the run. */
  abort(reason: JobsError): void;
  /** Tells the run that a step has completed, whose write has reset the job's counts of failures. */
  forgetFailures(): void;
  /** The error for a call of `job[method]` that comes after the job was settled, or else undefined. */
  tooLate(method: string): unknown;
}

export type Settling = "complete" | "snooze" | "restart";

export type HandlerEnd = { value: unknown } | { thrown: unknown };

/**
 * A handler with steps. It can outlast its run: if its job is parked, and the same worker claims
 * the job again, the suspended handler continues in the new run.
 */
export interface Continuation {
  /** The run that the handler is in now. */
  readonly running: WorkflowRun;
  /** Continues a handler that is suspended from an earlier run. Undefined if the handler has to be called anew. */
  resume(): Promise<unknown> | undefined;
  /** Gives a promise if the handler has to wait before it may settle its job in this way. */
  beforeSettling(how: Settling, byMiddleware: boolean): Promise<void> | undefined;
  /** Called when the handler returns or throws. Whatever is left to do becomes tracked work. */
  handlerEnded(running: WorkflowRun, end: HandlerEnd): void;
  /** The name of the step that threw this error or, with `orRunning`, of a step that is running. */
  stepOf(thrown: unknown, orRunning: boolean): string | undefined;
  /** If the handler has returned, stops waiting for the steps that it left running, and gives true. */
  cutShort(): boolean;
}
