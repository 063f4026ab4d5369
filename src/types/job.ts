import type { Database } from "../db/handle.js";
import type { Duration } from "../options.js";
import type { ErrorRecord, JobStatus } from "../schema/types.js";
import type { Definition, FromJson, Key } from "./queue.js";
import type { Waiting } from "./waits.js";

declare const SNOOZED: unique symbol;

/** What `job.snooze` resolves to, so that a handler may return it in place of a result. */
export interface Snoozed {
  readonly [SNOOZED]: true;
}

type StepValue<Value> = Value extends void ? Value : FromJson<Value>;

declare const RESTARTED: unique symbol;

/** What `job.restart` resolves to, so that a handler may return it in place of a result. */
export type Restarted = Snoozed & { readonly [RESTARTED]: true };

/** A step's own retries. Between them its job is parked, and a `catch` sees only the last error. */
export interface StepOptions {
  /** How many times it may throw or time out. Default: 1, or with a `backoff` the definition's. */
  maxAttempts?: number | undefined;
  /** The wait after its first, second, … failure. Default: the definition's. */
  backoff?: Duration | ((failures: number, error: unknown) => Duration) | undefined;
  /** How long one of its attempts may run. */
  timeout?: Duration | undefined;
}

/** Options of which at least one is there. */
type SomeStepOptions = StepOptions &
  { [Key in keyof StepOptions]-?: Required<Pick<StepOptions, Key>> }[keyof StepOptions];

export interface StepAttempt {
  /** Fires on the step's `timeout`, and whenever the job's signal does. */
  readonly signal: AbortSignal;
  /** Counts from 1. */
  readonly attempt: number;
}

/** How a run has ended, if its handler did not throw. `interrupted` is a cancel, a timeout or a stop. */
export type RunOutcomeName = "completed" | "parked" | "snoozed" | "restarted" | "interrupted";

/** What `job.race` gives: the key of the branch that ended first, and what that returned. */
export type Won<Branches> = {
  [Key in keyof Branches]: Branches[Key] extends (job: never) => infer Value
    ? { winner: `${Exclude<Key, symbol>}`; value: StepValue<Awaited<Value>> }
    : never;
}[keyof Branches];

export interface Parent<Result = unknown> {
  id: number;
  name: string;
  /** `completed`, except under `onParentFailure: "run"` and for the job of an `onFailed` or an `onCancelled`. */
  status: JobStatus;
  /** It has one only if it has completed. */
  result: Result;
  /** The last error of one that failed for good. */
  error: ErrorRecord | undefined;
}

/** The app's own columns on `jobs`, as a select gives them. */
export type LinkValues<Link> = {
  readonly [Column in keyof Link]-?: Exclude<Link[Column], undefined>;
};

// Without the `infer`, a queue with a context would not pass for a plain `Queue`.
type ContextValue<Context> = Context extends infer Value ? FromJson<Value> : never;

/** What a handler gets. */
export interface Job<
  Payload = unknown,
  Result = unknown,
  Tx = unknown,
  Link = unknown,
  Context = unknown,
  Input = Payload,
> extends Waiting {
  readonly id: number;
  readonly name: string;
  readonly payload: Payload;
  /** When it was enqueued, by the database's clock. It is the same in every run. */
  readonly createdAt: Date;
  /** Counts from 1. A run that snoozed, parked or was handed back at a stop, does not count. */
  readonly attempt: number;
  /** The number of the last attempt that it gets if they all fail. */
  readonly maxAttempts: number;
  /** Its values for the app's own columns on `jobs`. */
  readonly link: LinkValues<Link>;
  /** What the queue's `context` gave at its enqueue. A job from SQL or a schedule has none. */
  readonly context: ContextValue<Context> | undefined;
  /** Fires on a timeout, a cancel, a lost lease, or when the worker stops. */
  readonly signal: AbortSignal;
  /**
   * Runs `fn` in a transaction that also completes the job: its writes commit once or not at
   * all. What `fn` returns is the job's result.
   */
  readonly complete: <Value extends Result>(
    fn: (tx: Tx) => Value | PromiseLike<Value>,
  ) => Promise<Value>;
  /** Runs the job again this long after the handler ends, with no attempt spent. */
  readonly snooze: (duration: Duration) => Promise<Snoozed>;
  /** Has the job start from the top with this payload, and with no steps. Its id, keys, links and unread messages stay. */
  restart(payload: Input): Promise<Restarted>;
  /** For a job from a schedule, the tick that it stands for. */
  readonly tick: Date | undefined;
  /**
   * Runs `fn` and keeps its value, so that a later attempt gets the value and skips `fn`. With
   * `{ transaction: true }`, the writes on `tx` commit together with that checkpoint.
   */
  readonly step: {
    <Value>(
      name: Key,
      fn: (tx: Tx, attempt: StepAttempt) => Value | PromiseLike<Value>,
      options: SomeStepOptions & { transaction: true },
    ): Promise<StepValue<Value>>;
    <Value>(
      name: Key,
      fn: (attempt: StepAttempt) => Value | PromiseLike<Value>,
      options: SomeStepOptions & { transaction?: false },
    ): Promise<StepValue<Value>>;
    <Value>(
      name: Key,
      fn: (tx: Tx) => Value | PromiseLike<Value>,
      options: { transaction: true },
    ): Promise<StepValue<Value>>;
    <Value>(
      name: Key,
      fn: () => Value | PromiseLike<Value>,
      options?: { transaction?: false },
    ): Promise<StepValue<Value>>;
  };
  /** A step whose chunks are stored as they come, for `watch`. Its value is their array. */
  readonly stream: <Chunk>(
    name: Key,
    fn: (attempt: StepAttempt) => AsyncIterable<Chunk> | PromiseLike<AsyncIterable<Chunk>>,
    options?: StepOptions,
  ) => Promise<FromJson<Chunk>[]>;
  /**
   * Runs the branches side by side, and keeps the first to end as a step, or throws its error. The others
   * take no message and start nothing more. Their `signal` fires, and their children are cancelled.
   */
  readonly race: <
    Branches extends Record<Key, (job: Job<Payload, Result, Tx, Link, Context, Input>) => unknown>,
  >(
    name: Key,
    branches: Branches,
  ) => Promise<Won<Branches>>;
  /** Stores any JSON in the job's `progress` column. It need not be awaited. */
  readonly progress: (value: unknown) => Promise<void>;
  /** The jobs in `dependsOn` with their results: all of them, or those of one definition, typed. */
  readonly parents: <Output = unknown>(definition?: {
    readonly waitFor: (db: never, id: never) => Promise<Output>;
  }) => Promise<Parent<Output>[]>;
}

export type Handler<
  Payload = unknown,
  Result = unknown,
  Tx = unknown,
  Link = unknown,
  Context = unknown,
  Input = Payload,
> = (
  job: Job<Payload, Result, Tx, Link, Context, Input>,
) => Result | Snoozed | PromiseLike<Result | Snoozed>;

type TxOf<Db> = Db extends Database<infer Tx> ? Tx : unknown;

/** The `job` of a definition, on a worker with this `db`: `JobOf<typeof sendReceipt, typeof db>`. */
export type JobOf<Of, Db = unknown, Context = unknown> =
  Of extends Definition<infer Input, infer Payload, infer Result, infer _Output, infer Link>
    ? Job<Payload, Result, TxOf<Db>, Link, Context, Input>
    : never;

/** The same for a whole handler, whose result is checked too. */
export type HandlerOf<Of, Db = unknown, Context = unknown> =
  Of extends Definition<infer Input, infer Payload, infer Result, infer _Output, infer Link>
    ? Handler<Payload, Result, TxOf<Db>, Link, Context, Input>
    : never;

/** `next` runs the handler, and gives the outcome or throws the handler's error. The job's result is always the handler's. */
export type Middleware<Tx = unknown, Link = unknown, Context = unknown> = (
  job: Job<unknown, unknown, Tx, Link, Context>,
  next: () => Promise<RunOutcomeName>,
) => unknown;
