import type { ErrorRecord, StepKind } from "../../schema/types.js";
import type { Call, JobDetails } from "./jobs.js";

/** Steps are numbered from 1, in the order in which the handler called them. */
export interface TraceOptions {
  /** The numbers of the first and the last step to read. */
  first?: number | undefined;
  last?: number | undefined;
  /** Only the steps whose names contain this, in any letter case. */
  find?: string | undefined;
  /** Only the steps that have failed, or needed more than one of their own attempts. */
  failed?: boolean | undefined;
}

/**
 * A `due` step can go on as soon as a worker runs the job. A `lost` one was in a branch that lost a `job.race`.
 * An `abandoned` one has no outcome, and nothing waits for it any more.
 */
export type SpanState =
  "running" | "waiting" | "due" | "completed" | "failed" | "lost" | "abandoned";

/** One step, stream, wait, call or race. */
export interface Span {
  number: number;
  name: string;
  kind: StepKind | "stream";
  state: SpanState;
  /** The job's attempt that last ran it. */
  attempt: number;
  startedAt: Date;
  endedAt: Date | null;
  /** When a sleep ends, a `receive` times out, or a step's next attempt is due. */
  until: Date | null;
  /**
   * A step's value, a stream's chunks so far, the data that a `receive` got, or the result of a `call`.
   * Chunks of text are joined.
   */
  value: unknown;
  /** True if the value is left out for its size. A trace of this step alone has it. */
  isLarge: boolean;
  error: ErrorRecord | null;
  /** True if the handler caught the error and went on, so that no retry runs the step again. */
  kept: boolean;
  /** The first and the latest of a step's own attempts that failed and were tried again. */
  tries: { attempt: number; startedAt: Date; endedAt: Date; error: ErrorRecord }[];
  /** When the attempt after those began, if it has. */
  retriedAt: Date | null;
  /** The `job.race` and the branch that it was called in. */
  race: { name: string; branch: string } | null;
  /** The branch that has won a race. */
  winner: string | null;
  /** What a `receive` asks for, and the name of the message that it got. */
  messages: string[];
  match: unknown;
  received: string | null;
  /** Set while a `receive` would take a message: the `wait` to give to `send`. */
  wait: string | null;
  /** True of a sleep that `wake` has ended. */
  woken: boolean;
  children: Call | null;
}

/** A run of steps that a long trace sums up. A trace from its `first` to its `last` opens it. */
export interface Fold {
  first: number;
  last: number;
  /** How many of them have failed, and how many have not ended. */
  failed: number;
  open: number;
  startedAt: Date;
  /** Null while one of them is open. */
  endedAt: Date | null;
}

export interface Trace<Link = unknown> extends Omit<JobDetails<Link>, "steps" | "waits" | "calls"> {
  /** Of the whole job: its steps, those that the option `failed` gives, and its calls. */
  stepCount: number;
  failedCount: number;
  callCount: number;
  /** Up to 150. Of more, it has the first, the last, the open, the failed and the slowest, and `folds` has the rest. */
  spans: Span[];
  /** A trace with `find` or `failed` has none, and ends after 150 spans. */
  folds: Fold[];
}
