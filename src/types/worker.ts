import type { Duration } from "../options.js";
import type { BatchHandler, BatchOptions } from "./batch.js";
import type { Handler, Middleware } from "./job.js";
import type { Definition } from "./queue.js";

/** `console` fits, and so do pino and winston. */
export interface Logger {
  warn(message: string, details: Record<string, unknown>): void;
  error(message: string, details: Record<string, unknown>): void;
}

export interface WorkerOptions {
  /** How many handlers run at once, over all names. Default 10. */
  concurrency?: number | undefined;
  /** How long a job stays with a worker that has gone silent. Default 30 seconds. */
  lease?: Duration | undefined;
  /** How often an idle worker looks for jobs that no notification told it of. Default 1 second. */
  pollInterval?: Duration | undefined;
  /** Whether to LISTEN for new jobs. Default: yes, if the driver can. */
  listen?: boolean | undefined;
  /** Where failures that no caller sees are reported. Default: the console. `false`: nowhere. */
  logger?: Logger | false | undefined;
}

export interface HandlerOptions {
  /** How many jobs of this name this worker runs at once. Default: the worker's concurrency. */
  concurrency?: number | undefined;
}

export interface StopOptions {
  /** How long running jobs get to finish before they are handed back. Default 4 seconds. */
  grace?: Duration | undefined;
}

export interface DrainOptions {
  /**
   * How long it may take. It starts no job or step that is unlikely to end in that time, and it waits for
   * jobs that fall due in it.
   */
  for?: Duration | undefined;
}

export interface Drained {
  /** When this worker's names next have something to do by the clock, if they do. It may be in the past. */
  nextDueAt: Date | undefined;
}

export interface WorkerHealth {
  /** For a liveness probe: it is started and its polling goes round, database or no database. */
  alive: boolean;
  /** For a readiness probe or an alert: it can poll, claim and store outcomes. */
  connected: boolean;
  /** If one of those fails, the error. */
  problem?: string;
  /** How many handlers are running. */
  running: number;
}

export interface JobEvent {
  id: number;
  name: string;
  attempt: number;
}

/** But for `started` and `error`, an event comes once the database has the change. */
export interface WorkerEvents {
  started: JobEvent;
  completed: JobEvent & {
    /** Milliseconds that the handler ran. */ duration: number /** How many messages it has left in `jobMessages`. */;
    unread: number;
  };
  /** The attempt failed, and the job runs again in `retryIn` milliseconds. */
  retrying: JobEvent & { error: unknown; retryIn: number };
  /** The job failed for good. */
  failed: JobEvent & { error: unknown };
  snoozed: JobEvent;
  /** The job waits for a sleep, a message or its children, and holds no slot. */
  parked: JobEvent;
  /** The job starts from the top, by `job.restart` or for a message from `sendOrEnqueue`. */
  restarted: JobEvent;
  /** The worker handed the job back, with no attempt spent. */
  released: JobEvent;
  /** A job that this worker held was cancelled. */
  cancelled: JobEvent;
  /** This worker lost its lease on the job. */
  lost: JobEvent;
  /** This worker put back a job whose holder had vanished. */
  recovered: JobEvent;
  /** The worker's own work failed, such as a claim. It carries on. */
  error: { error: unknown };
}

export interface Worker<Tx = unknown, QueueLink = unknown, Context = unknown> {
  /** Gives this worker a name to work on. Call it before `start` or `drain`. */
  handle<Input, Payload, Result, Output, Link>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: Handler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context, NoInfer<Input>>,
    options?: HandlerOptions,
  ): this;
  /** The same for a handler that takes many jobs at once. A batch takes one of the worker's slots. */
  handleBatch<Input, Payload, Result, Output, Link>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: BatchHandler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context>,
    options?: BatchOptions<NoInfer<Payload>>,
  ): this;
  /** Wraps every run of a handler, the first added outermost. Call it before `start` or `drain`. */
  use(middleware: Middleware<Tx, QueueLink, Context>): this;
  /** Drops the handlers of all other names. Call it before `start` or `drain`. */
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
  /** Stops claiming, lets running jobs finish, and hands back those that outlast the grace. */
  stop(options?: StopOptions): Promise<void>;
  /** Runs what is due, then resolves. It needs no `start`. */
  drain(options?: DrainOptions): Promise<Drained>;
  /** It runs no query. */
  health(): WorkerHealth;
}
