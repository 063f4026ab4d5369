import type { Duration } from "../../options.js";
import type { CatchUp, Overlap } from "../../schema/types.js";
import type { Count, ErrorSummary, RelatedJob, State } from "./lists.js";
import type { WaitReason, Workers } from "./reasons.js";

/** One job that stands for the others of its name and state. */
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
  /** Jobs behind one that has failed or been cancelled, which stay there until someone acts. */
  blocked: { count: Count; oldestWait: number } | null;
  /** Why the oldest due job, the oldest blocked or else waiting one, the oldest awaiting one and the next scheduled one are not running. */
  why: Partial<Record<"due" | "waiting" | "awaiting" | "scheduled", Holdup>>;
  /** How many of its schedules keep failing, with the `failures` and the latest failing job of the worst. */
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
  /** How many different errors it stands for. */
  wordings: number;
  /** The three of those that the most jobs have. */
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
  /** Where the window starts. With a group's `name` and `key`, this filters to the jobs that it counts. */
  since: Date;
  /** Up to 200, those with the most failed jobs first. */
  groups: FailureGroup[];
  /** False if the window held too many failures to read, so that the counts are lower bounds. */
  complete: boolean;
}

export interface Point {
  /** The start of the stretch of time. */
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
  /** The length of a point, in milliseconds. The last point is still filling. */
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
  /** True if its name is paused. It still makes jobs, which wait. */
  paused: boolean;
  /** Null before its first job, and once that has been deleted. */
  lastJob: (RelatedJob & { error: ErrorSummary | null }) | null;
  /** The latest of its jobs to finish, which is an earlier one while `lastJob` is unfinished. */
  lastFinished: (RelatedJob & { error: ErrorSummary | null; finishedAt: Date }) | null;
  /** How many attempts have failed since its last job that completed. */
  failures: number;
  /** Its latest tick, if that made no job. `overlap` means that the job before was unfinished. */
  skipped: { at: Date; reason: "error" | "missed" | "overlap"; error: ErrorSummary | null } | null;
}

export interface SchedulePage {
  now: Date;
  schedules: ScheduleSummary[];
  next: string | undefined;
  previous: string | undefined;
}
