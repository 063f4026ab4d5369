import type { Duration } from "../options.js";
import type { BatchHandler } from "../types/batch.js";
import type { Handler } from "../types/job.js";
import type { Definition, Stored } from "../types/queue.js";
import type { JobEvent, Worker } from "../types/worker.js";

/** A job that waits to run. */
export interface EnqueuedJob<Payload = unknown> {
  id: number;
  name: string;
  /** As it is stored: a `Date` is a string. */
  payload: Payload;
  status: "pending" | "waiting";
  runAt: Date;
  priority: number;
  /** How many attempts it has had. */
  attempt: number;
  uniqueKey: string | null;
  fifoKey: string | null;
  dependsOn: number[];
}

/** Part of a payload: an object may leave keys out, at any depth. */
export type PartOf<T> = T extends Date
  ? T
  : T extends object
    ? { [Key in keyof T]?: PartOf<T[Key]> }
    : T;

export interface RunOptions {
  /** What `job.attempt` is. The attempts before it count as failed. Default 1. */
  attempt?: number | undefined;
  /** The ids of jobs whose results `job.parents` gives, such as those of earlier runs. */
  dependsOn?: readonly number[] | undefined;
  /** What `job.tick` is. */
  tick?: Date | undefined;
  /**
   * By name, what a call gives in place of its own work: a step's value, a message's data, a child's result.
   * An `Error` makes the step or the child fail.
   */
  steps?: Record<string, unknown> | undefined;
  /** True to replay the handler from the top after each step, as a crash would. */
  interrupt?: boolean | undefined;
}

/** What became of one attempt. */
export interface RunOutcome<Output = unknown> {
  id: number;
  status: "completed" | "retrying" | "failed" | "snoozed" | "parked" | "restarted" | "cancelled";
  /** If it completed, and its definition has a `result`. */
  result: Output | undefined;
  /** What the handler threw, if it is retrying or failed. */
  error: unknown;
  /** Milliseconds of backoff or snooze. */
  runsAgainIn: number | undefined;
  /** The last value given to `job.progress`. */
  progress: unknown;
  /** The values of the steps that have finished, by name. */
  steps: Record<string, unknown>;
  /** Runs the next attempt of a job that is retrying, snoozed, parked or restarted. To end a sleep, `advance` first. */
  again(): Promise<RunOutcome<Output>>;
}

/** An attempt that failed during `advance`. `status` is what became of its job. */
export interface SeenFailure extends JobEvent {
  status: "retrying" | "failed";
  error: unknown;
}

type Taking<Input> = Pick<Definition<Input>, "name" | "enqueue">;

/** `Tx` is the app's own transaction type. */
export interface TestQueue<Tx = unknown> {
  /** The jobs that wait to run, oldest first: all of them, or one definition's, typed. */
  enqueued(): Promise<EnqueuedJob[]>;
  enqueued<Input>(definition: Taking<Input>): Promise<EnqueuedJob<Stored<Input>>[]>;

  /** Resolves to the one waiting job that matches, and rejects if there are none or several. */
  assertEnqueued<Input>(
    definition: Taking<Input>,
    payload?: PartOf<NoInfer<Input>>,
  ): Promise<EnqueuedJob<Stored<Input>>>;
  /** Rejects if a waiting job matches. */
  assertNotEnqueued<Input>(
    definition: Taking<Input>,
    payload?: PartOf<NoInfer<Input>>,
  ): Promise<void>;

  /** Enqueues one job and gives it to `handler` as a worker would. No other job runs. */
  run<Input, Payload, Result, Output, Link, Context>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: Handler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context, NoInfer<Input>>,
    ...rest: undefined extends Input
      ? [payload?: NoInfer<Input>, options?: RunOptions]
      : [payload: NoInfer<Input>, options?: RunOptions]
  ): Promise<RunOutcome<Output>>;

  /**
   * The same for one batch, with an outcome for each payload. If the handler throws, the jobs run
   * again in smaller batches, as they would in a worker.
   */
  runBatch<Input, Payload, Result, Output, Link, Context>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: BatchHandler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context>,
    payloads: readonly NoInfer<Input>[],
    options?: Omit<RunOptions, "steps" | "interrupt">,
  ): Promise<RunOutcome<Output>[]>;

  /**
   * Moves the queue's clock forward, by a duration or to a date. Given a worker, it stops at each
   * moment on the way at which something falls due, and drains. It gives the attempts that failed.
   */
  advance(
    time: Duration | Date,
    worker?: Pick<Worker, "drain" | "on" | "off">,
  ): Promise<SeenFailure[]>;
  /** The time by the queue's clock. */
  now(): Promise<Date>;

  /** Deletes every job, schedule, pause and limit count, and puts the clock back. */
  reset(): Promise<void>;
}
