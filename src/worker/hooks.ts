// The hooks through which a feature extends a worker, and what those hooks are given. Read core/hooks.ts
// first.

import type { SQL } from "drizzle-orm";
import type { Claimer, Feature, Spec, TablesAndFeatures } from "../core/hooks.js";
import type { FenceOptions, Written } from "../core/settle/fence.js";
import type { Completion } from "../core/settle/settle.js";
import type { ClaimedRow, Consequences } from "../core/types.js";
import type { WorkerDatabase } from "../db/connections/worker-database.js";
import type { Handle, Query } from "../db/handle.js";
import type { JobsError } from "../errors.js";
import type { MaybePromise } from "../payloads/validate.js";
import type { Handler } from "../types/job.js";
import type { Window } from "./draining/window.js";
import type { Failed, HeldJob, Outcome } from "./held-job.js";
import type { Reporter } from "./reporting/reporter.js";

/** A feature that needs more of a run than `Running` names an interface of running/run-controls.ts as `Run`. */
export interface WorkerFeature<Run extends Running = Running> extends Feature {
  /** Background work that the worker runs for this feature. */
  services?(host: Host): Service[];
  /** Wraps each run of a handler. */
  middleware?: Middleware;
  /**
   * Runs before a job's handler and all middleware, and gives a promise if those have to wait for something. A
   * throw or a rejection fails the attempt, and no middleware sees that.
   */
  beforeHandler?(running: Run): Promise<void> | undefined;
  /**
   * Methods for the handler's `job`. `jobValues` has plain values for it, which are read from the
   * claimed row.
   */
  jobMethods?: Record<string, JobMethod<Run>>;
  jobValues?: Record<string, (row: ClaimedRow, spec: Spec) => unknown>;
  /** Statements that have to run before certain jobs may complete. */
  beforeCompletion?: BeforeCompletion[];
  /** A query for times at which a worker of this name has something to do, besides running a job. */
  dueTimes?(tables: TablesAndFeatures, name: SQL): SQL;
  /**
   * By the name of a worker's method, such as `handleBatch`, the kind of handler that the method
   * registers.
   */
  sharedHandlers?: Record<string, SharedHandlerKind>;
}

// Written as a method, so that features with different `Run` types fit into one list.
type JobMethod<Run> = { method(running: Run, ...args: never[]): unknown }["method"];

export interface BeforeCompletion {
  applies(job: HeldJob): boolean;
  /** `alone` is true if this runs outside any transaction. */
  write(
    db: Handle,
    tables: TablesAndFeatures,
    completions: (Completion & { job: HeldJob })[],
    alone: boolean,
  ): Promise<Prepared>;
}

export interface Prepared extends Partial<Consequences> {
  /** The jobs for which the feature has stored another outcome, in place of their completion. */
  replaced?: Map<HeldJob, Outcome>;
}

export interface SharedHandlerKind {
  optionNames: readonly string[];
  read(where: string, spec: Spec, handler: never, options: object): SharedHandler;
}

/** A handler that runs once for several jobs, in one slot. */
export interface SharedHandler {
  /**
   * Wraps the name's claimer. The new claimer's sizes count slots, and its rows say which `batch` they
   * are in.
   */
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
  /** The names that the worker handles. */
  specs: readonly Spec[];
  database: WorkerDatabase;
  reporter: Reporter;
  /** Makes the worker claim the names, and review the marked rows, that one of its writes has reported. */
  actOn(consequences: Partial<Consequences>): void;
  /** True if the worker could start a job of this name now. */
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
  /** True to release the job after each step, so that every step is replayed. */
  interrupt: boolean;
}

/** Background work, which a started worker repeats and a drain does once. */
export interface Service {
  /**
   * `check` runs before any SQL, and `open` before any claim. If either throws, so does `start` or
   * `drain`.
   */
  check?(): Promise<void>;
  open?(): Promise<void>;
  start(): void;
  stop(): Promise<void>;
  /** Runs after the worker's last job, if the worker was stopped, and did not merely come to the end of a drain. */
  afterStop?(): Promise<void>;
  /** Does all that there is to do now. */
  runOnce(): Promise<void>;
  /** When a drain calls `runOnce`: before its jobs, before each search for more, or after them all. */
  readonly drainStage: "first" | "between" | "last";
  /** Gets the notifications that name no job. */
  notified?(topic: string): void;
}

export type Middleware = (running: Running, next: () => unknown) => unknown;

/**
 * One run of a handler for one job, as a feature sees it. Workflows and batches reach further into
 * a run, through the interfaces in running/run-controls.ts.
 */
export interface Running {
  readonly host: Host;
  readonly job: HeldJob;
  /** The handler's `job.signal`. */
  readonly signal: AbortSignal;
  /** Runs a query on the handler's behalf. If the database is unreachable, the job spends no attempt. */
  readonly read: Query;
  /** Runs `fn`, and then the fenced writes that `prepare` makes of its value, in one transaction. */
  transaction<T>(fn: (tx: Handle) => unknown, prepare: PrepareWrites<T>): Promise<T>;
  /** Makes the job's outcome wait for this work, whether or not the handler awaits it. */
  track<T>(work: Promise<T>): Promise<T>;
  /** Marks an error as one that no retry would mend, so that throwing it fails the job for good. */
  permanent<Thrown>(error: Thrown): Thrown;
  /** Ends the run now, fires the handler's signal with `reason`, and has `outcome` stored. */
  interrupt(reason: JobsError, outcome?: Outcome): void;
  /** Calls the listener when the run ends. `reason` is given if the run was interrupted. */
  onEnd(listener: (ending: RunEnding, reason?: JobsError) => void): void;
}

/** `value` is what the transaction gives once it has committed. */
export type PrepareWrites<T> = (
  value: unknown,
) => MaybePromise<{ value: T; writes: FencedWrite[] }>;

/**
 * A write that ends a job's transaction. It changes only the jobs whose leases still hold: see
 * core/settle/fence.ts.
 */
export interface FencedWrite {
  jobs: HeldJob[];
  /** Makes the change to some of those jobs. */
  write(db: Handle, jobs: HeldJob[], options: FenceOptions): Promise<Written>;
  /**
   * True if `write` sends a single statement and heeds `mustPass`, so that it can travel with the
   * COMMIT.
   */
  isOneStatement?: boolean;
}

export type RunEnding = "completed" | "snoozed" | "restarted" | "parked" | "interrupted" | Failed;
