import type { Handle } from "../db/handle.js";
import type { Duration } from "../options.js";
import type { ErrorRecord } from "../schema/types.js";
import type { Definition, Enqueued, EnqueueOptions, Key, Which } from "./queue.js";

/** A length of time from now, or a point in time: a `Date`, or ISO 8601 text with a time zone. */
export type Moment = Duration | Date;

/** Something that the app tells its jobs. `Input` is what `send` takes, and `Data` what a handler gets. */
export interface Message<Name extends string = string, Input = unknown, Data = unknown> {
  readonly name: Name;
  /** Gives it to the unfinished jobs that match, once `tx` commits, and resolves to their number. */
  readonly send: (
    tx: Handle,
    which: Which,
    ...rest: undefined extends Input ? [data?: Input] : [data: Input]
  ) => Promise<number>;
  /**
   * Gives it to the job that holds this `uniqueKey`, or to a new one. If that job would complete without
   * receiving it, the job restarts.
   */
  readonly sendOrEnqueue: <JobInput>(
    tx: Handle,
    to: Recipient<JobInput>,
    ...rest: undefined extends Input ? [data?: Input] : [data: Input]
  ) => Promise<Enqueued>;
  /** Types only: they have no value. */
  readonly $input: Input;
  readonly $data: Data;
}

/** The job for `sendOrEnqueue`. The payload and the other options count only if it has to be added. */
export type Recipient<Input> = Omit<
  EnqueueOptions,
  "uniqueKey" | "debounce" | "maxWait" | "throttle"
> & {
  job: Pick<Definition<Input>, "name" | "enqueue">;
  uniqueKey: Key;
} & (undefined extends Input ? { payload?: NoInfer<Input> } : { payload: NoInfer<Input> });

/** Part of a message's data, as it was sent. An object may leave keys out, and an array elements, at any depth. */
export type Match<Data> = Data extends Date
  ? Data
  : Data extends readonly (infer Element)[]
    ? readonly Match<Element>[]
    : Data extends object
      ? { readonly [Key in keyof Data]?: Match<Data[Key]> }
      : Data;

type AnyMessage = Pick<Message, "name" | "$input" | "$data">;

/** What `job.receive` gives. For a list of messages, `name` tells which it is. */
export type Received<Of extends AnyMessage> = Of extends AnyMessage
  ? { name: Of["name"]; data: Of["$data"] }
  : never;

export type CallOptions = Pick<
  EnqueueOptions,
  "delay" | "runAt" | "priority" | "maxAttempts" | "timeout" | "fifoKey" | "blockOnFailure"
>;

/** What became of one child of `job.callMany`. */
export type Child<Result = unknown> =
  | { id: number; status: "completed"; result: Result; error?: undefined }
  | { id: number; status: "failed" | "cancelled"; result?: undefined; error: ErrorRecord };

/**
 * Steps that wait. Meanwhile the job is parked: it holds no slot, spends no attempt, and its `timeout`
 * does not run. Its handler then runs again from the top, and finished steps give their values.
 */
export interface Waiting {
  /** Ends at a time that is fixed when it is first reached. */
  readonly sleep: (name: Key, until: Moment) => Promise<void>;
  /** Gives the first such message that was sent to this job, or `undefined` after the `timeout`. With `match`, only one whose data contains that. */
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
  /** Enqueues a child once, and gives its result. It throws JOB_FAILED or CANCELLED if there is none. */
  readonly call: <Input, Payload, Result, Output, Link>(
    name: Key,
    definition: Definition<Input, Payload, Result, Output, Link>,
    ...rest: undefined extends Input
      ? [payload?: NoInfer<Input>, options?: CallOptions]
      : [payload: NoInfer<Input>, options?: CallOptions]
  ) => Promise<Output>;
  /** The same for many. Once all have finished, it gives what became of each, in the payloads' order. */
  readonly callMany: <Input, Payload, Result, Output, Link>(
    name: Key,
    definition: Definition<Input, Payload, Result, Output, Link>,
    payloads: readonly NoInfer<Input>[],
    options?: CallOptions | ((payload: NoInfer<Input>, index: number) => CallOptions | undefined),
  ) => Promise<Child<Output>[]>;
}
