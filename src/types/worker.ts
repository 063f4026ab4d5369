// The public types of a worker: its options, its events and its methods.

import type { Duration } from "../options.js";
import type { BatchHandler, BatchOptions } from "./batch.js";
import type { Handler, Middleware } from "./job.js";
import type { Definition } from "./queue.js";

/** Where a worker logs. `console` fits this type, and so do pino and winston. */
export interface Logger {
  warn(message: string, details: Record<string, unknown>): void;
  error(message: string, details: Record<string, unknown>): void;
}

export interface WorkerOptions {
  /** How many handlers this worker runs at once, over all its definitions. Default 10. */
  concurrency?: number | undefined;
  /** How long a job stays with a worker that has gone silent. Default 30 seconds. */
  lease?: Duration | undefined;
  /**
   * How often an idle worker polls for jobs that no notification has announced. Default 1 second.
   */
  pollInterval?: Duration | undefined;
  /** Whether to LISTEN for new jobs. Default: yes, if the driver can. */
  listen?: boolean | undefined;
  /**
   * Where to log the errors that the worker cannot throw to anyone. Default: the console. `false`
   * turns logging off.
   */
  logger?: Logger | false | undefined;
}

export interface HandlerOptions {
  /** How many jobs of this name this worker runs at once. Default: the worker's concurrency. */
  concurrency?: number | undefined;
}

export interface StopOptions {
  /**
   * How long running jobs get to finish before they are released to other workers. Default 4
   * seconds.
   */
  grace?: Duration | undefined;
}

export interface DrainOptions {
  /**
   * A time limit for the drain. The worker starts no job or step that is unlikely to end within the
   * limit, and it waits for jobs that fall due within the limit.
   */
  for?: Duration | undefined;
}

/** What `worker.drain` resolves to. */
export interface Drained {
  /**
   * The next time at which one of this worker's jobs or schedules is due, or a lease expires. Drain
   * again then. The time may have passed already.
   */
  nextDueAt: Date | undefined;
}

export interface WorkerHealth {
  /**
   * For a liveness probe: true if the worker is started and keeps polling, even if the polls fail.
   */
  alive: boolean;
  /**
   * For a readiness probe or an alert: true if the worker can poll, claim jobs and store outcomes.
   */
  connected: boolean;
  /** The error that keeps the worker from polling, claiming or storing outcomes. */
  problem?: string;
  /** How many handlers are running. */
  running: number;
}

export interface JobEvent {
  id: number;
  name: string;
  attempt: number;
}

/**
 * The events of `worker.on`. Each is emitted after the database has stored the change, except for
 * `started` and `error`.
 */
export interface WorkerEvents {
  started: JobEvent;
  completed: JobEvent & {
    /** Milliseconds that the handler ran. */
    duration: number;
    /** How many messages the job never received. They stay in `jobMessages`. */
    unread: number;
  };
  /** The attempt failed, and the job runs again in `retryIn` milliseconds. */
  retrying: JobEvent & { error: unknown; retryIn: number };
  /** The job failed for good. */
  failed: JobEvent & { error: unknown };
  snoozed: JobEvent;
  /** The job now waits for a sleep, a message or its child jobs, and holds no worker slot. */
  parked: JobEvent;
  /** The job starts afresh, because of `job.restart` or an unread message from `sendOrEnqueue`. */
  restarted: JobEvent;
  /** The worker made the job pending again, as when it stops. That uses up no attempt. */
  released: JobEvent;
  /** A job that this worker held was cancelled. */
  cancelled: JobEvent;
  /** This worker lost its lease on the job. */
  lost: JobEvent;
  /**
   * The job's lease had expired, as when its worker crashes, and this worker made it pending again.
   */
  recovered: JobEvent;
  /** Something other than a handler failed, such as a claim. The worker carries on. */
  error: { error: unknown };
}

/** Claims jobs and runs their handlers. */
export interface Worker<Tx = unknown, QueueLink = unknown, Context = unknown> {
  /** Registers the handler for a definition's jobs. Call it before `start` or `drain`. */
  handle<Input, Payload, Result, Output, Link>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: Handler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context, NoInfer<Input>>,
    options?: HandlerOptions,
  ): this;
  /**
   * Registers a handler that gets many jobs at once. Each batch counts as one toward the worker's
   * `concurrency`.
   */
  handleBatch<Input, Payload, Result, Output, Link>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: BatchHandler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context>,
    options?: BatchOptions<NoInfer<Payload>>,
  ): this;
  /**
   * Adds middleware around every run of a handler. The first to be added is the outermost. Call it
   * before `start` or `drain`.
   */
  use(middleware: Middleware<Tx, QueueLink, Context>): this;
  /** Keeps only the handlers of the jobs with these names. Call it before `start` or `drain`. */
  only(names: readonly string[]): this;
  on<Name extends keyof WorkerEvents>(
    name: Name,
    listener: (event: WorkerEvents[Name]) => unknown,
  ): this;
  off<Name extends keyof WorkerEvents>(
    name: Name,
    listener: (event: WorkerEvents[Name]) => unknown,
  ): this;
  /** Checks the tables and starts working. Resolves once the worker runs. */
  start(): Promise<void>;
  /**
   * Stops claiming, and lets running jobs finish. Jobs that still run after the `grace` period are
   * released to other workers.
   */
  stop(options?: StopOptions): Promise<void>;
  /** Runs the jobs that are due, and resolves when none is left. It needs no call of `start`. */
  drain(options?: DrainOptions): Promise<Drained>;
  /** Reports the worker's state from memory, without a query. */
  health(): WorkerHealth;
}
