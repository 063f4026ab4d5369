// What a feature can add to a worker, and what it gets to work with. See core/seams.ts first.
import type { FenceOptions, Written } from "../core/fence.js";
import type { Feature, Spec, Store } from "../core/seams.js";
import type { Completion, Write } from "../core/settle.js";
import type { ClaimedRow, Consequences, Lease, Terms } from "../core/types.js";
import type { Handle, Query } from "../db/handle.js";
import type { WorkerDatabase } from "../db/worker-database.js";
import type { JobsError } from "../errors.js";
import type { HeldJob, Outcome } from "./held-job.js";
import type { Reporter } from "./reporter.js";

export interface WorkerFeature extends Feature {
  /** Background work. */
  services?(host: Host): Service[];
  /** Wraps each run of a handler. */
  middleware?: Middleware;
  /** Methods of the handler's `job`, and plain values for it from the claim's row. */
  jobMethods?: Record<string, (running: Running, ...args: never[]) => unknown>;
  jobValues?: Record<string, (row: ClaimedRow) => unknown>;
  /** Completes the batches in which it `applies` to some job, in place of the core's statement. */
  completion?: {
    applies(row: ClaimedRow): boolean;
    write: Write<Completion>;
    /** The same, and it may claim a job of this name in place of each. It is used for quick jobs. */
    writeAndClaim: CompleteAndClaim;
    batchSize: number;
  };
}

export type CompleteAndClaim = (
  db: Handle,
  spec: Spec,
  batch: readonly (Lease & Completion)[],
  terms: Terms,
) => Promise<Written & { rows: ClaimedRow[] }>;

/** A worker's options, checked and with defaults filled in. Times are milliseconds. */
export interface Settings {
  concurrency: number;
  lease: number;
  pollInterval: number;
  listen: boolean | undefined;
}

interface WorkerStore extends Store {
  features: readonly WorkerFeature[];
}

/** A running worker, as its parts and its features see it. */
export interface Host extends Settings {
  tables: WorkerStore;
  /** The names that it handles. */
  specs: readonly Spec[];
  database: WorkerDatabase;
  reporter: Reporter;
  /** Has it claim the names and review the marks that a write of its own has left. */
  follow(consequences: Partial<Consequences>): void;
}

/** Background work, which a started worker repeats and a drain does once. */
export interface Service {
  /** These run before any SQL, and before any claim. If one throws, so does `start` or `drain`. */
  check?(): Promise<void>;
  open?(): Promise<void>;
  start(): void;
  stop(): Promise<void>;
  /** Does all that there is to do now. */
  runOnce(): Promise<void>;
  /** When a drain calls that: before its jobs, before each look for more, or after them all. */
  readonly drainStage: "first" | "between" | "last";
  /** Gets the notifications that name no job. */
  notified?(topic: string): void;
}

export type Middleware = (running: Running, next: () => unknown) => unknown;

/** A handler's run, as features see it. */
export interface Running {
  readonly host: Host;
  readonly job: HeldJob;
  readonly signal: AbortSignal;
  /** The handler's open transaction, if the database can run no query outside it. */
  readonly blockingTx: Handle | undefined;
  /** For reads on the handler's behalf. If the database is away, that spends no attempt. */
  readonly read: Query;
  /** Runs `fn`, and then the write that `prepare` makes of its value, in one transaction. */
  transaction<T>(fn: (tx: Handle) => unknown, prepare: PrepareWrite<T>): Promise<T>;
  /** Why the handler may write no more, if that is so. */
  tooLate(method: string): unknown;
  /** Marks an error as one that no retry would mend. */
  permanent(error: JobsError): JobsError;
  /** Has the job's outcome wait for this work, whether or not the handler does. */
  track<T>(work: Promise<T>): Promise<T>;
  onEnd(listener: (ending: RunEnding) => void): void;
}

export type PrepareWrite<T> = (value: unknown) => FencedWrite<T> | Promise<FencedWrite<T>>;

export interface FencedWrite<T> {
  /** What the transaction gives once it has committed. */
  value: T;
  write(db: Handle, options: FenceOptions): Promise<Written>;
}

export type RunEnding =
  "completed" | "snoozed" | "interrupted" | Extract<Outcome, { kind: "fail" }>;
