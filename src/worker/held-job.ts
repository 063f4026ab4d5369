import { type ClaimedRow, type Extras, extrasOf } from "../core/claim.js";
import type { Completion } from "../core/complete.js";
import type { Failure } from "../core/fail.js";
import type { Lease } from "../core/fence.js";
import type { Release } from "../core/release.js";
import type { JobEvent } from "../types/worker.js";
import type { Attempt } from "./attempt.js";
import type { Lane } from "./lane.js";

/** A job from its claim until the worker lets go of it. Times are `performance.now()`. */
export interface HeldJob extends Lease {
  readonly lane: Lane;
  readonly attemptNumber: number;
  readonly extras: Extras;
  /** JSON, dropped once the handler has it. */
  payload: string;
  readonly claimedAt: number;
  /** When the last accepted claim or renewal was sent. The lease lasts at least from then. */
  renewedAt: number;
  /** True while the database has it as claimed ahead, and perhaps not started. */
  ahead: boolean;
  /** True if the database should be told that it has started. */
  started: boolean;
  attempt: Attempt | undefined;
  outcome: Outcome | undefined;
  /** True while a write of its outcome is under way. */
  storing: boolean;
}

type Details<Row> = Omit<Row, keyof Lease>;

/** What is to be stored for a job. */
export type Outcome =
  | ({ kind: "complete" } & Details<Completion>)
  | ({ kind: "fail"; thrown: unknown } & Details<Failure>)
  | ({ kind: "release" } & Details<Release>);

export const NO_RESULT: Outcome = { kind: "complete", result: undefined };
export const HAND_BACK: Outcome = { kind: "release", snooze: null };

/** What the jobs of one claim share. */
export interface Claim {
  token: string;
  ahead: boolean;
  sentAt: number;
  answeredAt: number;
}

export function holdJob(lane: Lane, row: ClaimedRow, claim: Claim): HeldJob {
  const extras = extrasOf(row);
  return {
    id: row.id,
    lane,
    token: claim.token,
    attemptNumber: row.attempt,
    extras,
    payload: row.payload ?? "",
    claimedAt: claim.answeredAt,
    renewedAt: claim.sentAt,
    ahead: claim.ahead || extras.suspect === true,
    started: false,
    attempt: undefined,
    outcome: undefined,
    storing: false,
  };
}

export function eventOf(job: HeldJob): JobEvent {
  return { id: job.id, name: job.lane.spec.name, attempt: job.attemptNumber };
}

/** True if its completion goes in a batch, whose write hands its `fifoKey` on. */
export function passesKey(job: HeldJob): boolean {
  return job.extras.frees === "key" && job.outcome?.kind === "complete";
}
