import type { Duration } from "../options.js";
import type { BatchHandler } from "../types/batch.js";
import type { Handler } from "../types/job.js";
import type { Definition } from "../types/queue.js";
import type { Stored } from "../types/values.js";
import type { JobEvent, Worker } from "../types/worker.js";

/** A job that waits to run. */
export interface EnqueuedJob<Payload = unknown> {
  id: number;
  name: string;
  /** The payload as it is stored, so a `Date` is a string. */
  payload: Payload;
  status: "pending" | "waiting";
  runAt: Date;
  priority: number;
  /** How many attempts the job has had. */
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
  /** The value of `job.attempt`. The attempts before it count as failed. Default 1. */
  attempt?: number | undefined;
  /** The ids of jobs whose results `job.parents` gives, such as those of earlier runs. */
  dependsOn?: readonly number[] | undefined;
  /** The value of `job.tick`, as if a schedule had enqueued the job. */
  tick?: Date | undefined;
  /**
   * Stubs for steps, by the step's name. A stubbed step does no work, and gives the stub as its
   * value, as its message's data, or as its child's result. An `Error` makes the step or the child
   * fail.
   */
  steps?: Record<string, unknown> | undefined;
  /** True to replay the handler from the top after each step, as a crash would. */
  interrupt?: boolean | undefined;
}

/** What became of one attempt. */
export interface RunOutcome<Output = unknown> {
  id: number;
  status: "completed" | "retrying" | "failed" | "snoozed" | "parked" | "restarted" | "cancelled";
  /** The job's result, if the job completed and its definition has a `result` schema. */
  result: Output | undefined;
  /** What the handler threw, if the status is `retrying` or `failed`. */
  error: unknown;
  /** Milliseconds until the job is due again, after a failure or a snooze. */
  runsAgainIn: number | undefined;
  /** The last value given to `job.progress`. */
  progress: unknown;
  /** The values of the steps that have finished, by name. */
  steps: Record<string, unknown>;
  /**
   * Runs the job again, if it is retrying, snoozed, parked or restarted. To end a sleep, call
   * `advance` first.
   */
  again(): Promise<RunOutcome<Output>>;
}

/** An attempt that failed during `advance`. `status` is what became of its job. */
export interface SeenFailure extends JobEvent {
  status: "retrying" | "failed";
  error: unknown;
}

type Taking<Input> = Pick<Definition<Input>, "name" | "enqueue">;

/** The helpers that `testQueue` returns. `Tx` is the app's transaction type. */
export interface TestQueue<Tx = unknown> {
  /**
   * Lists the jobs that wait to run, oldest first. Given a definition, it lists only that
   * definition's jobs, with typed payloads.
   */
  enqueued(): Promise<EnqueuedJob[]>;
  enqueued<Input>(definition: Taking<Input>): Promise<EnqueuedJob<Stored<Input>>[]>;

  /** Resolves to the enqueued job whose payload matches, and rejects if none or several do. */
  assertEnqueued<Input>(
    definition: Taking<Input>,
    payload?: PartOf<NoInfer<Input>>,
  ): Promise<EnqueuedJob<Stored<Input>>>;
  /** Rejects if a job whose payload matches is waiting to run. */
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
   * Enqueues a job for each payload, gives them to `handler` as one batch, and resolves to each
   * job's outcome. If the handler throws, the jobs run again in smaller batches, as in a worker.
   */
  runBatch<Input, Payload, Result, Output, Link, Context>(
    definition: Definition<Input, Payload, Result, Output, Link>,
    handler: BatchHandler<NoInfer<Payload>, NoInfer<Result>, Tx, NoInfer<Link>, Context>,
    payloads: readonly NoInfer<Input>[],
    options?: Omit<RunOptions, "steps" | "interrupt">,
  ): Promise<RunOutcome<Output>[]>;

  /**
   * Moves the queue's clock forward, by a duration or to a date. Given a worker, it stops the clock
   * at each time on the way at which something falls due, and drains the worker. Resolves to the
   * attempts that failed meanwhile.
   */
  advance(
    time: Duration | Date,
    worker?: Pick<Worker, "drain" | "on" | "off">,
  ): Promise<SeenFailure[]>;
  /** The time by the queue's clock. */
  now(): Promise<Date>;

  /** Deletes every job, schedule, pause and limit count, and resets the clock to the real time. */
  reset(): Promise<void>;
}
