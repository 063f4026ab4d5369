// The public types of a workflow's waits: sleeps, messages and child jobs.

import type { Handle } from "../db/handle.js";
import type { Duration } from "../options.js";
import type { ErrorRecord } from "../schema/types.js";
import type { Enqueued, EnqueueOptions } from "./enqueue.js";
import type { Definition, Which } from "./queue.js";
import type { Key } from "./values.js";

/** A length of time from now, or a point in time: a `Date`, or ISO 8601 text with a time zone. */
export type Moment = Duration | Date;

/**
 * A kind of message that the app sends to its jobs, and that a handler waits for with
 * `job.receive`. `Input` is what `send` takes, and `Data` what the handler gets.
 */
export interface Message<Name extends string = string, Input = unknown, Data = unknown> {
  readonly name: Name;
  /**
   * Sends the message to the unfinished jobs that `which` selects, and resolves to their number.
   * The jobs get the message once `tx` commits.
   */
  readonly send: (
    tx: Handle,
    which: Which,
    ...rest: undefined extends Input ? [data?: Input] : [data: Input]
  ) => Promise<number>;
  /**
   * Sends the message to the unfinished job with this `uniqueKey`, or enqueues such a job if there
   * is none. If the job is about to complete without having received the message, it restarts
   * instead.
   */
  readonly sendOrEnqueue: <JobInput>(
    tx: Handle,
    to: Recipient<JobInput>,
    ...rest: undefined extends Input ? [data?: Input] : [data: Input]
  ) => Promise<Enqueued>;
  /** `$input` and `$data` are for use with `typeof`. They have no value at run time. */
  readonly $input: Input;
  readonly $data: Data;
}

/**
 * The job that `sendOrEnqueue` sends to. The payload and the enqueue options are used only if the
 * job has to be added.
 */
export type Recipient<Input> = Omit<
  EnqueueOptions,
  "uniqueKey" | "debounce" | "maxWait" | "throttle"
> & {
  job: Pick<Definition<Input>, "name" | "enqueue">;
  uniqueKey: Key;
} & (undefined extends Input ? { payload?: NoInfer<Input> } : { payload: NoInfer<Input> });

/**
 * A pattern for a message's data, as it was sent. At any depth, an object in the pattern may leave
 * out keys, and an array may leave out elements.
 */
export type Match<Data> = Data extends Date
  ? Data
  : Data extends readonly (infer Element)[]
    ? readonly Match<Element>[]
    : Data extends object
      ? { readonly [Key in keyof Data]?: Match<Data[Key]> }
      : Data;

type AnyMessage = Pick<Message, "name" | "$input" | "$data">;

/**
 * What `job.receive` resolves to. If it waited for several kinds of message, `name` says which
 * came.
 */
export type Received<Of extends AnyMessage> = Of extends AnyMessage
  ? { name: Of["name"]; data: Of["$data"] }
  : never;

export type CallOptions = Pick<
  EnqueueOptions,
  "delay" | "runAt" | "priority" | "maxAttempts" | "timeout" | "fifoKey" | "blockOnFailure"
>;

/** The outcome of one child job of `job.callMany`. */
export type Child<Result = unknown> =
  | { id: number; status: "completed"; result: Result; error?: undefined }
  | { id: number; status: "failed" | "cancelled"; result?: undefined; error: ErrorRecord };

/**
 * The steps that wait. While a job waits it is parked: it holds no worker slot, uses up no attempt,
 * and its `timeout` does not run. When the wait ends, the handler is replayed from the top, and
 * finished steps return their stored values.
 */
export interface Waiting {
  /**
   * Waits for a duration, or until a time. The end is fixed when the handler first reaches the
   * sleep, so a replay does not move it.
   */
  readonly sleep: (name: Key, until: Moment) => Promise<void>;
  /**
   * Waits for a message of this kind, or of one of these kinds, and resolves to the first that was
   * sent to this job. With `match`, only a message whose data contains that pattern counts. If the
   * `timeout` passes first, it resolves to `undefined`.
   */
  readonly receive: {
    <Of extends AnyMessage>(
      name: Key,
      message: Of | readonly Of[],
      options?: { timeout?: undefined; match?: Match<NoInfer<Of["$input"]>> },
    ): Promise<Received<Of>>;
    <Of extends AnyMessage>(
      name: Key,
      message: Of | readonly Of[],
      options: { timeout?: Moment | undefined; match?: Match<NoInfer<Of["$input"]>> },
    ): Promise<Received<Of> | undefined>;
  };
  /**
   * Enqueues a child job, waits for it, and resolves to its result. A replay does not enqueue it
   * again. Throws JOB_FAILED if the child fails for good, and CANCELLED if it is cancelled.
   */
  readonly call: <Input, Payload, Result, Output, Link>(
    name: Key,
    definition: Definition<Input, Payload, Result, Output, Link>,
    ...rest: undefined extends Input
      ? [payload?: NoInfer<Input>, options?: CallOptions]
      : [payload: NoInfer<Input>, options?: CallOptions]
  ) => Promise<Output>;
  /**
   * Enqueues a child job for each payload, and waits until all have finished. Resolves to each
   * child's outcome, in the order of the payloads. A child that fails does not make it throw.
   */
  readonly callMany: <Input, Payload, Result, Output, Link>(
    name: Key,
    definition: Definition<Input, Payload, Result, Output, Link>,
    payloads: readonly NoInfer<Input>[],
    options?: CallOptions | ((payload: NoInfer<Input>, index: number) => CallOptions | undefined),
  ) => Promise<Child<Output>[]>;
}
