// What a feature can add to a worker, and what it gets to work with. See core/seams.ts first.

import type { SQL } from "drizzle-orm";
import type { Claimer, Feature, Spec, TablesAndFeatures } from "../core/seams.js";
import type { FenceOptions, Written } from "../core/settle/fence.js";
import type { Completion } from "../core/settle/settle.js";
import type { ClaimedRow, Consequences } from "../core/types.js";
import type { WorkerDatabase } from "../db/connections/worker-database.js";
import type { Handle, Query } from "../db/handle.js";
import type { JobsError } from "../errors.js";
import type { Duration } from "../options.js";
import type { MaybePromise } from "../payloads/validate.js";
import type { Handler, Job } from "../types/job.js";
import type { Window } from "./draining/window.js";
import type { Failed, HeldJob, Outcome, Park, Restart } from "./held-job.js";
import type { Reporter } from "./reporting/reporter.js";

export interface WorkerFeature extends Feature {
  /** Background work. */
  services?(host: Host): Service[];
  /** Wraps each run of a handler. */
  middleware?: Middleware;
  /** Gives a promise if this job's handler, and the app's middleware, have to wait for something. */
  beforeHandler?(running: Running): Promise<void> | undefined;
  /** Methods of the handler's `job`, and plain values for it from the claim's row. */
  jobMethods?: Record<string, (running: Running, ...args: never[]) => unknown>;
  jobValues?: Record<string, (row: ClaimedRow, spec: Spec) => unknown>;
  /** Statements that come before the completion of some jobs. */
  beforeCompletion?: BeforeCompletion[];
  /** A query for times at which a worker of this name has something to do, besides running a job. */
  dueTimes?(tables: TablesAndFeatures, name: SQL): SQL;
  /** For methods of the worker besides `handle`: reads a handler that takes several jobs at once. */
  sharedHandlers?: Record<string, SharedHandlerKind>;
}

export interface BeforeCompletion {
  applies(job: HeldJob): boolean;
  /** `alone` is outside any transaction. */
  write(
    db: Handle,
    tables: TablesAndFeatures,
    completions: (Completion & { job: HeldJob })[],
    alone: boolean,
  ): Promise<Prepared>;
}

export interface Prepared extends Partial<Consequences> {
  /** The jobs for which it has stored another outcome, in place of their completion. */
  replaced?: Map<HeldJob, Outcome>;
}

export interface SharedHandlerKind {
  optionNames: readonly string[];
  read(where: string, spec: Spec, handler: never, options: object): SharedHandler;
}

/** A handler that runs once for several jobs, in one slot. */
export interface SharedHandler {
  /** Wraps the name's claimer. Its sizes count slots, and its rows say which `batch` they are in. */
  claimer(inner: Claimer, host: Host): Claimer;
  /** Gives each of a slot's runs a handler of its own, which waits for the shared one. */
  share(runs: Running[]): Handler[];
}

/** A worker's options, checked and with defaults filled in. Times are milliseconds. */
export interface Settings {
  concurrency: number;
  lease: number;
  pollInterval: number;
  listen: boolean | undefined;
}

export interface WorkerTables extends TablesAndFeatures {
  features: readonly WorkerFeature[];
}

/** A running worker, as its parts and its features see it. */
export interface Host extends Settings {
  tables: WorkerTables;
  /** The names that it handles. */
  specs: readonly Spec[];
  database: WorkerDatabase;
  reporter: Reporter;
  /** Has it claim the names and review the marks that a write of its own has left. */
  follow(consequences: Partial<Consequences>): void;
  /** True if it could start a job of this name now. */
  hasSlotFor(name: string): boolean;
  /** True while a caller is waiting for `drain`. */
  isDraining(): boolean;
  isStopping(): boolean;
  /** The time that a drain has, if that is limited. */
  readonly window: Window;
  /** Given by the test helpers. */
  rehearsal?: Rehearsal;
}

export interface Rehearsal {
  /** By name, what steps, messages and calls are to give in place of their own work. */
  steps: Record<string, unknown>;
  /** True to hand the job back after each step. */
  interrupt: boolean;
}

/** Background work, which a started worker repeats and a drain does once. */
export interface Service {
  /** These run before any SQL, and before any claim. If one throws, so does `start` or `drain`. */
  check?(): Promise<void>;
  open?(): Promise<void>;
  start(): void;
  stop(): Promise<void>;
  /** Runs after the worker's last job, if the worker was stopped, and did not merely come to the end of a drain. */
  afterStop?(): Promise<void>;
  /** Does all that there is to do now. */
  runOnce(): Promise<void>;
  /** When a drain calls that: before its jobs, before each look for more, or after them all. */
  readonly drainStage: "first" | "between" | "last";
  /** Gets the notifications that name no job. */
  notified?(topic: string): void;
}

export type Middleware = (running: Running, next: () => unknown) => unknown;

export type Settling = "complete" | "snooze" | "restart";

export type HandlerEnd = { value: unknown } | { thrown: unknown };

/** A handler with steps. It can outlast its run: if its job is parked and taken back, it goes on in the next. */
export interface Continuation {
  /** The run that the handler is in now. */
  readonly running: Running;
  /** Stands in for a call of the handler, if one from an earlier run can go on. */
  resume(): Promise<unknown> | undefined;
  /** Gives a promise if the handler has to wait before it may settle its job in this way. */
  beforeSettling(how: Settling): Promise<void> | undefined;
  /** The handler has ended in this run. What is left to do becomes tracked work. */
  handlerEnded(running: Running, end: HandlerEnd): void;
  /** The step that threw this, or else one that is running. */
  stepOf(thrown: unknown, orRunning: boolean): string | undefined;
  /** If the handler has returned, stops waiting for the steps that it left running, and gives true. */
  cutShort(): boolean;
}

/** Gives what to store in place of a throw or a timeout, if something other than this job may be to blame. */
export type Excuse = (
  job: HeldJob,
  thrown: unknown,
  how: "threw" | "timed_out",
) => Outcome | undefined;

/** A handler's run for one job, as features see it. */
export interface Running {
  readonly host: Host;
  readonly job: HeldJob;
  readonly signal: AbortSignal;
  /** The `job` that the handler has got. */
  readonly handlerJob: Job | undefined;
  continuation: Continuation | undefined;
  /** The handler's open transaction, if the database can run no query outside it. */
  blockingTx: Handle | undefined;
  /** A database error that is not the handler's fault. If the attempt then fails, it is `lost`. */
  queueFault: { error: unknown } | undefined;
  /** A failure that is this job's own, and stands whatever the handler goes on to do. */
  verdict: Failed | undefined;
  excuse: Excuse | undefined;
  /** How far the run has come. It is `over` once the handler has returned or been interrupted. */
  readonly stage: "running" | "completing" | "snoozed" | "restarting" | "parked" | "over";
  /** Resolves once the work that is tracked now has ended, if there is any. */
  readonly tracked: Promise<unknown> | undefined;
  /** Has the app's middleware go on as if the handler had returned, if there is middleware. */
  unwind: (() => void) | undefined;
  /** True if the code that reads this is the app's middleware, and not its handler. */
  readonly calledByMiddleware: boolean;
  /** For reads on the handler's behalf. If the database is away, that spends no attempt. */
  readonly read: Query;
  /** Runs `fn`, and then the writes that `prepare` makes of its value, in one transaction. */
  transaction<T>(fn: (tx: Handle) => unknown, prepare: PrepareWrites<T>): Promise<T>;
  /** Resolves once the lease has been renewed, which a locked row delays. */
  confirm(): Promise<void>;
  /** Says that a transaction is to store the job's outcome, and has done so once it resolves. `instead` then gives any outcome that took the place of a completion. */
  settleBy(transaction: Promise<unknown>, instead?: () => Outcome | undefined): void;
  /** The JSON to store for this result. It throws if the definition refuses the value. */
  resultOf(value: unknown): MaybePromise<string | undefined>;
  /** Ends the run now, and has `outcome` stored. */
  interrupt(reason: JobsError, outcome?: Outcome): void;
  /** Ends the run and leaves the handler hanging. */
  park(outcome: Park): void;
  /** Fails the attempt at once, whatever the handler has said so far or goes on to do. */
  refuse(error: JobsError, permanent: boolean): void;
  /** Fires the handler's signal. */
  abort(reason: JobsError): void;
  /** These two are the methods of `job`. */
  complete(fn: (tx: unknown) => unknown): Promise<unknown>;
  snooze(wait: Duration): Promise<unknown>;
  /** Has this outcome stored once the handler has ended, as a snooze is. */
  restart(outcome: Promise<Restart>): Promise<unknown>;
  /** When it last stored something that a later run need not do again, by `performance.now()`. */
  progressedAt: number | undefined;
  /** A step has completed, and its write has reset the job's failures and losses. */
  forgetFailures(): void;
  /** Why the handler may write no more, if that is so. */
  tooLate(method: string): unknown;
  /** Marks an error as one that no retry would mend. */
  permanent<Thrown>(error: Thrown): Thrown;
  /** Has the job's outcome wait for this work, whether or not the handler does. */
  track<T>(work: Promise<T>): Promise<T>;
  /** `reason` is given if the run was interrupted. */
  onEnd(listener: (ending: RunEnding, reason?: JobsError) => void): void;
}

/** `value` is what the transaction gives once it has committed. */
export type PrepareWrites<T> = (
  value: unknown,
) => MaybePromise<{ value: T; writes: FencedWrite[] }>;

export interface FencedWrite {
  jobs: HeldJob[];
  /** Makes the change to some of those jobs. */
  write(db: Handle, jobs: HeldJob[], options: FenceOptions): Promise<Written>;
  /** True if `write` sends one statement, which heeds `mustPass`. */
  isOneStatement?: boolean;
  /** True if it only completes one job, with no result. */
  isPlain?: boolean;
}

export type RunEnding = "completed" | "snoozed" | "restarted" | "parked" | "interrupted" | Failed;
