// Decides what to store for an attempt that has ended: its result, or whether and when the job is retried.

import { retryPause } from "../../db/deadline.js";
import { HOUR } from "../../duration.js";
import { isPermanent, JobsError } from "../../errors.js";
import { waitDuration } from "../../options.js";
import { type MaybePromise, parse, prepare, type Subject } from "../../payloads/validate.js";
import type { AttemptOutcome, ErrorRecord } from "../../schema/types.js";
import { startsOnce } from "../define/spec.js";
import type { Spec } from "../hooks.js";
import type { ClaimedRow } from "../types.js";
import { errorRecord, summarize } from "./error-record.js";
import type { Failure } from "./settle.js";

/** The JSON to store for what a handler returned, if its definition keeps a result. */
export function resultJson(spec: Spec, value: unknown): MaybePromise<string | undefined> {
  if (!spec.result) return undefined;
  const subject: Subject = { name: spec.name, part: "result" };
  const prepared = prepare(subject, spec.result, value, spec.maxPayloadBytes);
  return prepared instanceof Promise ? prepared.then(({ json }) => json) : prepared.json;
}

/** A stored result as the definition's schema reads it. */
export function readResult(spec: Spec, json: string | null): unknown {
  if (!spec.result || json === null) return undefined;
  return parse({ name: spec.name, part: "result" }, spec.result, json);
}

/** True for a payload or result that the library refused. Running again would not mend it. */
export function isRefusal(error: unknown): boolean {
  return error instanceof JobsError && /^INVALID_(PAYLOAD|RESULT)$/.test(error.code);
}

export interface FailedAttempt {
  thrown: unknown;
  /** Default "threw". */
  how?: AttemptOutcome;
  /** True if no retry would mend it. */
  permanent?: boolean;
}

/** Decides whether a job that failed is tried again, and when. */
export function decideRetry(
  spec: Spec,
  job: Pick<ClaimedRow, "attempt" | "failures" | "allowed" | "progressedIn">,
  { thrown, how = "threw", permanent }: FailedAttempt,
): Failure {
  const error = errorRecord(thrown);
  const spent = job.failures + 1 >= (job.allowed ?? spec.maxAttempts);
  if (how === "lost" ? startsOnce(spec) : spent || permanent || isPermanent(thrown)) {
    return { how, error, retryIn: null };
  }

  // A lost attempt does not count against `maxAttempts` and can repeat without end, so its waits still have to
  // grow.
  const count = how === "lost" ? job.attempt - (job.progressedIn ?? 1) + 1 : job.failures + 1;
  const { wait, fault } = backoffAfter(spec, count, thrown);
  if (fault) error.message += ` (The default backoff was used: ${fault})`;
  return { how, error, retryIn: wait };
}

/**
 * The milliseconds to wait after this many failures. If the app's `backoff` throws or gives a bad value, the
 * default applies, and `fault` says why.
 */
export function backoffAfter(
  { name, backoff }: Pick<Spec, "name" | "backoff">,
  count: number,
  thrown: unknown,
): { wait: number; fault?: string } {
  const usual = retryPause(count, HOUR, 1_000);
  try {
    return {
      wait: waitDuration(`the backoff of "${name}"`, backoff ? backoff(count, thrown) : usual),
    };
  } catch (fault) {
    return { wait: usual, fault: errorRecord(fault).message };
  }
}

/** The error for code that awaited the result of a job which has failed or was cancelled. */
export function endedBadly(
  label: string,
  job: { status: string; error?: ErrorRecord | null },
): JobsError {
  if (job.status === "cancelled") return new JobsError("CANCELLED", `${label} was cancelled.`);
  const reason = job.error ? `: ${summarize(job.error)}` : ".";
  return new JobsError("JOB_FAILED", `${label} failed${reason}`, { cause: job.error });
}

export function leaseLost(job: { id: number; name: string }): JobsError {
  return new JobsError(
    "LEASE_LOST",
    `The lease on job ${job.id} ("${job.name}") was lost: ` +
      "it ran out, or the job was cancelled, deleted or already settled.",
  );
}
