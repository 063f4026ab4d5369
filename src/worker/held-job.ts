import type { Spec } from "../core/hooks.js";
import type { LeaseState } from "../core/settle/fence.js";
import { decideRetry, type FailedAttempt } from "../core/settle/outcomes.js";
import type { Completion, Failure, Release, Write } from "../core/settle/settle.js";
import type { ClaimedRow, LeasedJob } from "../core/types.js";
import type { JobsError } from "../errors.js";
import type { JobEvent } from "../types/worker.js";

/**
 * A job that this worker holds, from its claim until its outcome is stored or its lease is gone. Times
 * are `performance.now()`.
 */
export interface HeldJob extends LeasedJob {
  readonly spec: Spec;
  readonly row: ClaimedRow;
  /**
   * When the claim was answered, which is when the worker last knew that the job was neither cancelled
   * nor paused.
   */
  readonly claimedAt: number;
  /** When the last accepted claim or renewal was sent, and for how many milliseconds. */
  renewedAt: number;
  lease: number;
  /** True while the job's row says that it was prefetched, and so may not have started. */
  prefetched: boolean;
  /** True once the next renewal should record that the job has started. */
  started: boolean;
  /** The job's run, until that ends. Keeping it longer would double what the garbage collector copies. */
  execution: ExecutionView | undefined;
  startedAt: number | undefined;
  endedAt: number | undefined;
  outcome: Outcome | undefined;
  /** True once a statement has tried to complete the job and has not changed it. */
  wasPassedOver?: boolean;
  /** How many messages the job leaves unread as it completes, if it has been sent any. */
  unread?: number;
  /** True once the worker no longer holds the job. */
  finished: boolean;
}

export interface ExecutionView {
  /** Fires the handler's signal and frees the slot, whether or not the handler heeds it. */
  interrupt(reason: JobsError, outcome?: Outcome): void;
}

/** What is to be stored for a job. */
export type Outcome =
  ({ kind: "complete" } & Completion) | Failed | ({ kind: "release" } & Release) | Park | Restart;

/** The job is to wait in the table. A feature brings the statement, which gets `json` for each job. */
export interface Park {
  kind: "park";
  json: string;
  write: Write<{ json: string }>;
}

/** The job is to start again from the top. As for a park, a feature brings the statement. */
export interface Restart extends Omit<Park, "kind"> {
  kind: "restart";
}

export type Failed = { kind: "fail"; thrown: unknown } & Failure;

export const NO_RESULT: Outcome = { kind: "complete", result: undefined };
/** Puts the job back in its old place in the queue, as if it had not been claimed. */
export const RELEASE: Outcome = { kind: "release", snooze: null };

export function isRelease(outcome: Outcome | undefined): boolean {
  return outcome?.kind === "release" && outcome.snooze === null;
}

export function failedWith({ spec, row }: HeldJob, attempt: FailedAttempt): Failed {
  return { kind: "fail", thrown: attempt.thrown, ...decideRetry(spec, row, attempt) };
}

export function stateAfter(outcome: Outcome): LeaseState {
  if (outcome.kind === "complete") return "completed";
  return outcome.kind === "fail" && outcome.retryIn === null ? "failed" : "pending";
}

/** The jobs that share one slot: one, or a batch. They come from one claim. */
export type Task = [HeldJob, ...HeldJob[]];

// This is a loop because `flat` takes ten times as long.
export function jobsOf(tasks: Task[]): HeldJob[] {
  const jobs: HeldJob[] = [];
  for (const task of tasks) for (const job of task) jobs.push(job);
  return jobs;
}

/** What the jobs of one claim share. */
export interface Claim {
  token: string;
  lease: number;
  prefetched: boolean;
  sentAt: number;
  answeredAt: number;
}

export function holdJob(spec: Spec, row: ClaimedRow, claim: Claim): HeldJob {
  return {
    id: row.id,
    token: claim.token,
    spec,
    row,
    claimedAt: claim.answeredAt,
    renewedAt: claim.sentAt,
    lease: claim.lease,
    prefetched: claim.prefetched || row.losses > 0,
    started: false,
    execution: undefined,
    startedAt: undefined,
    endedAt: undefined,
    outcome: undefined,
    finished: false,
  };
}

export function eventOf({ id, spec, row }: HeldJob): JobEvent {
  return { id, name: spec.name, attempt: row.attempt };
}
