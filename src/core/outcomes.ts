import { isPermanent, JobsError } from "../errors.js";
import { waitDuration } from "../options.js";
import { errorRecord } from "./error-record.js";
import type { Failure } from "./fail.js";
import type { Spec } from "./spec.js";
import { type MaybePromise, prepare, type Subject } from "./validate.js";

const HOUR = 3_600_000;

/** The JSON to store for what a handler returned, if its definition keeps a result. */
export function resultJson(spec: Spec, value: unknown): MaybePromise<string | undefined> {
  if (!spec.result) return undefined;
  const subject: Subject = { name: spec.name, part: "result" };
  const prepared = prepare(subject, spec.result, value, spec.maxPayloadBytes);
  return prepared instanceof Promise ? prepared.then(({ json }) => json) : prepared.json;
}

/** True for a payload or result that the library refused. Running again would not mend it. */
export function isRefusal(error: unknown): boolean {
  return error instanceof JobsError && /^INVALID_(PAYLOAD|RESULT)$/.test(error.code);
}

export interface FailedAttempt {
  thrown: unknown;
  /** How many attempts had failed before this one. */
  failures: number;
  /** The job's own limit, if it has one. */
  maxAttempts: number | null;
  permanent?: boolean;
  timedOut?: boolean;
}

/** Decides whether a job that failed is tried again, and when. */
export function describeFailure(
  spec: Spec,
  attempt: FailedAttempt,
): Pick<Failure, "outcome" | "error" | "retryIn"> {
  const outcome = attempt.timedOut ? "timed_out" : "threw";
  const error = errorRecord(attempt.thrown);
  const failures = attempt.failures + 1;
  const spent = failures >= (attempt.maxAttempts ?? spec.maxAttempts);
  if (spent || attempt.permanent || isPermanent(attempt.thrown)) {
    return { outcome, error, retryIn: null };
  }

  try {
    const wait = spec.backoff ? spec.backoff(failures) : defaultBackoff(failures);
    return { outcome, error, retryIn: waitDuration(`the backoff of "${spec.name}"`, wait) };
  } catch (fault) {
    // A faulty backoff function must not cost the job its retry, nor go unseen.
    error.message += ` (The default backoff was used: ${errorRecord(fault).message})`;
    return { outcome, error, retryIn: defaultBackoff(failures) };
  }
}

// The jitter spreads out jobs that failed together.
function defaultBackoff(failures: number): number {
  return Math.min(1_000 * 2 ** (failures - 1), HOUR) * (1 - Math.random() / 4);
}

export function leaseLost(job: { id: number; name: string }): JobsError {
  return new JobsError(
    "LEASE_LOST",
    `The lease on job ${job.id} ("${job.name}") was lost: ` +
      "it ran out, or the job was cancelled, deleted or already settled.",
  );
}
