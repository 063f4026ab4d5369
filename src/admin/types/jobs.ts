import type { AttemptOutcome, ErrorRecord, JobStatus, StepKind } from "../../schema/types.js";
import type { Count, ErrorSummary, JobFilter, JobSummary, RelatedJob } from "./lists.js";
import type { WaitReason } from "./reasons.js";

export interface FailedAttempt {
  attempt: number;
  outcome: AttemptOutcome;
  error: ErrorRecord;
  startedAt: Date | null;
  finishedAt: Date;
}

/** A sleep, a wait for a message or a call, that the handler has reached. */
export interface ReachedWait {
  step: string;
  kind: Exclude<StepKind, "step" | "race">;
  startedAt: Date;
  /** When a sleep ends, or a wait for a message gives up. */
  until: Date | null;
  /** The names of the messages that would end the wait. `received` is the message that did. */
  messages: string[];
  received: { name: string; data: unknown } | null;
  /** The name and number of a call's children. */
  children: { name: string; count: number } | null;
  endedAt: Date | null;
  /** True of a sleep that `wake` has ended. */
  woken: boolean;
  /** True if it ended because its branch lost a `job.race`. */
  lostRace: boolean;
}

/** The children of one `job.call` or `job.callMany`. */
export interface Call {
  step: string;
  name: string;
  /** How many children the call added. The `counts` leave out those that have been deleted. */
  total: number;
  counts: Partial<Record<JobStatus, Count>>;
  /** Up to ten children, failed ones first. A child's `calls` is null if they were not read. */
  jobs: (RelatedJob & { error: ErrorSummary | null; calls: Call[] | null })[];
  /**
   * A filter that lists all the children. The dashboard leaves it out if it hides the step's name.
   */
  filter?: Pick<JobFilter, "caller" | "call"> | undefined;
}

export type Action = "retry" | "cancel" | "runNow" | "wake" | "delete";

export interface JobDetails<Link = unknown> extends JobSummary<Link> {
  now: Date;
  payload: unknown;
  result: unknown;
  progress: unknown;
  /** In the order they finished. */
  steps: { name: string; kind: StepKind; value: unknown; finishedAt: Date }[];
  /** In the order they were reached. */
  waits: ReachedWait[];
  /** The messages that the job has not received yet. */
  inbox: { name: string; data: unknown; sentAt: Date }[];
  /** The job that enqueued this job with `job.call` or `job.callMany`. */
  caller: RelatedJob | null;
  /** The job's latest 100 calls, with their children's calls, to a depth of three. */
  calls: Call[];
  /** The job's own `maxAttempts`, or else its definition's. */
  maxAttempts: number | null;
  failures: number;
  lostWorkers: number;
  lockedUntil: Date | null;
  tickAt: Date | null;
  uniqueKey: string | null;
  fifoKey: string | null;
  limitKey: string | null;
  /** The last 100 failed attempts, oldest first. */
  attempts: FailedAttempt[];
  attemptCount: number;
  /** Up to 100 of the jobs in `dependsOn`. Those that have not completed come first. */
  parents: RelatedJob[];
  parentCount: number;
  /** Up to 100 of the jobs that have this job in their `dependsOn`. */
  children: RelatedJob[];
  childCount: number;
  /** Why the job is not running. Empty unless the job is `pending` or `waiting`. */
  waitingFor: WaitReason[];
  /** Which actions would change this job. */
  can: Record<Action, boolean>;
}
