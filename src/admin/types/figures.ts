import type { Duration } from "../../options.js";
import type { CatchUp, Overlap } from "../../schema/types.js";
import type { Count, ErrorSummary, RelatedJob, State } from "./lists.js";
import type { WaitReason, Workers } from "./reasons.js";

/** Why a name's jobs in one state are not running, shown by one job that represents them. */
export interface Holdup {
  jobId: number;
  waitingFor: WaitReason[];
}

export interface NameStats {
  name: string;
  /** False for a name that is in the database but not among the queue's definitions. */
  defined: boolean;
  paused: boolean;
  counts: Record<State, Count>;
  /** How long the oldest due job has waited, in milliseconds. */
  oldestWait: number | null;
  /** Jobs that wait behind a failed or cancelled job. They stay there until someone acts. */
  blocked: { count: Count; oldestWait: number } | null;
  /**
   * Why the jobs in each state are not running. The example is the oldest job of the state, except
   * that `waiting` prefers a blocked job, and `scheduled` takes the next to be due.
   */
  why: Partial<Record<"due" | "waiting" | "awaiting" | "scheduled", Holdup>>;
  /**
   * How many of the name's schedules keep failing. `failures` and `jobId` are the failed attempts
   * and the latest failing job of the worst schedule.
   */
  failingSchedules: { count: number; failures: number; jobId: number } | null;
  workers: Workers;
}

export interface Stats {
  /** The database's clock. */
  now: Date;
  names: NameStats[];
  total: Pick<NameStats, "counts" | "oldestWait">;
}

export interface WindowOptions {
  name?: string | undefined;
  /** How far back to look. */
  window?: Duration | undefined;
}

/** The jobs of one name whose last errors have the same cause. */
export interface FailureGroup {
  key: string;
  name: string;
  /** The latest of the errors. */
  error: ErrorSummary;
  /** How many differently worded errors the group has. */
  wordings: number;
  /** The three wordings that the most jobs have. */
  mainWordings: { error: ErrorSummary; jobs: number }[];
  /** How many of the jobs have failed for good, will be tried again, and have since completed. */
  failed: number;
  retrying: number;
  recovered: number;
  firstAt: Date;
  lastAt: Date;
  lastJobId: number;
}

export interface Failures {
  now: Date;
  /**
   * Where the window starts. To list a group's jobs, filter by this `since`, the group's `name`,
   * and its `key` as `error`.
   */
  since: Date;
  /** Up to 200, those with the most failed jobs first. */
  groups: FailureGroup[];
  /** False if the window held too many failures to read, so that the counts are lower bounds. */
  complete: boolean;
}

export interface Point {
  /** The start of the interval that the point covers. */
  at: Date;
  completed: number;
  /** Jobs that failed for good. */
  failed: number;
  /** Attempts that threw, timed out or lost their worker. */
  errors: number;
  /** The completed jobs' mean time from due to claimed, in milliseconds. */
  wait: number | null;
}

export interface Series {
  now: Date;
  /** The length of a point's interval, in milliseconds. The last interval is not over yet. */
  step: number;
  /** True if some points come from a sample. */
  estimated: boolean;
  total: Point[];
  /** The names that have something to show. */
  names: { name: string; estimated: boolean; points: Point[] }[];
}

export interface ScheduleSummary {
  name: string;
  key: string;
  cron: string;
  timeZone: string;
  catchUp: CatchUp;
  overlap: Overlap;
  payload: unknown;
  nextTickAt: Date | null;
  lastTickAt: Date | null;
  /** From a definition's `schedule` option, or from a call to `schedule()`. */
  source: "code" | "database";
  /** True for a schedule from code that no running worker declares, and so does not fire. */
  abandoned: boolean;
  /** True if the job's name is paused. The schedule still makes jobs, which wait. */
  paused: boolean;
  /** The schedule's latest job. Null before the first job, and once the latest has been deleted. */
  lastJob: (RelatedJob & { error: ErrorSummary | null }) | null;
  /** The schedule's latest job to finish. While `lastJob` is unfinished, this is an earlier job. */
  lastFinished: (RelatedJob & { error: ErrorSummary | null; finishedAt: Date }) | null;
  /** How many attempts have failed since the schedule's last completed job. */
  failures: number;
  /** The latest tick, if it made no job. `overlap` means that the previous job was unfinished. */
  skipped: { at: Date; reason: "error" | "missed" | "overlap"; error: ErrorSummary | null } | null;
}

export interface SchedulePage {
  now: Date;
  schedules: ScheduleSummary[];
  next: string | undefined;
  previous: string | undefined;
}
