import type { ErrorRecord, StepKind } from "../../schema/types.js";
import type { Call, JobDetails } from "./jobs.js";

/** Steps are numbered from 1, in the order in which the handler called them. */
export interface TraceOptions {
  /** The numbers of the first and the last step to read. */
  first?: number | undefined;
  last?: number | undefined;
  /** Only the steps whose names contain this, in any letter case. */
  find?: string | undefined;
  /**
   * Only the steps that have failed, or that were retried under their own `maxAttempts` or
   * `backoff`.
   */
  failed?: boolean | undefined;
}

/**
 * A `due` step can go on as soon as a worker runs the job. A `lost` step was in a branch that lost
 * a `job.race`. An `abandoned` step has no outcome, and nothing waits for it any more.
 */
export type SpanState =
  "running" | "waiting" | "due" | "completed" | "failed" | "lost" | "abandoned";

/** One step, stream, wait, call or race, as a trace shows it. */
export interface Span {
  number: number;
  name: string;
  kind: StepKind | "stream";
  state: SpanState;
  /** The attempt of the job that last ran this step. */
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
  /** True if the value is left out because of its size. A trace of this step alone includes it. */
  isLarge: boolean;
  error: ErrorRecord | null;
  /** True if the handler caught the error and went on, so that no retry runs the step again. */
  kept: boolean;
  /** The step's own attempts that failed and were retried: the first, and the latest few. */
  tries: { attempt: number; startedAt: Date; endedAt: Date; error: ErrorRecord }[];
  /** When the attempt after the last of `tries` began, if it has. */
  retriedAt: Date | null;
  /** The `job.race` and the branch that it was called in. */
  race: { name: string; branch: string } | null;
  /** The branch that has won a race. */
  winner: string | null;
  /**
   * The names of the messages that a `receive` waits for. `received` names the message that it got.
   */
  messages: string[];
  match: unknown;
  received: string | null;
  /** Set while a `receive` is open. Pass it as the `wait` option of `send` to answer this wait. */
  wait: string | null;
  /** True of a sleep that `wake` has ended. */
  woken: boolean;
  children: Call | null;
}

/**
 * A range of steps that a long trace only sums up. To see them, ask for a trace with the fold's
 * `first` and `last`.
 */
export interface Fold {
  first: number;
  last: number;
  /** How many of the steps have failed. `open` is how many have not ended. */
  failed: number;
  open: number;
  startedAt: Date;
  /** Null while any of the steps is open. */
  endedAt: Date | null;
}

export interface Trace<Link = unknown> extends Omit<JobDetails<Link>, "steps" | "waits" | "calls"> {
  /**
   * These count over the whole job: all its steps, the steps that the option `failed` selects, and
   * its calls.
   */
  stepCount: number;
  failedCount: number;
  callCount: number;
  /**
   * Up to 150 steps. If there are more, this has the first, the last, the open, the failed and the
   * slowest steps, and `folds` sums up the rest.
   */
  spans: Span[];
  /** Empty for a trace with `find` or `failed`, which simply ends after 150 spans. */
  folds: Fold[];
}
