// A step's own `maxAttempts`, `backoff` and `timeout`.
import { backoffOption } from "../../../core/define/spec.js";
import type { Spec } from "../../../core/hooks.js";
import { errorRecord } from "../../../core/settle/error-record.js";
import { backoffAfter } from "../../../core/settle/outcomes.js";
import { isPermanent } from "../../../errors.js";
import { timerDuration, wholeNumber } from "../../../options.js";
import type { StepDetails } from "../../../schema/types.js";
import type { StepOptions } from "../../../types/job.js";

export const RETRY_OPTIONS = ["maxAttempts", "backoff", "timeout"] as const;

/** Every write of a step includes its failed attempts, so only this many are stored, without their stacks. */
const MAX_TRIES = 10;

/** A step's own options, checked. */
export interface Retries {
  timeout: number | undefined;
  /** True if the step has attempts of its own, and not just a timeout. */
  isCounted: boolean;
  /** The milliseconds until the next attempt, if there is to be one. */
  waitAfter(failures: number, thrown: unknown): number | undefined;
}

/** Checks a step's retry options. It gives undefined for a step that has none. */
export function readRetries(where: string, options: StepOptions, spec: Spec): Retries | undefined {
  if (!RETRY_OPTIONS.some((key) => key in options)) return undefined;
  const own = backoffOption(`${where}: backoff`, options.backoff);
  const { maxAttempts = own ? spec.maxAttempts : 1, timeout } = options;
  const most = wholeNumber(`${where}: maxAttempts`, maxAttempts, 1);
  const policy = { name: spec.name, backoff: own ?? spec.backoff };
  return {
    timeout: timeout === undefined ? undefined : timerDuration(`${where}: timeout`, timeout, 1),
    isCounted: own !== undefined || options.maxAttempts !== undefined,
    waitAfter: (failures, thrown) =>
      failures >= most || isPermanent(thrown)
        ? undefined
        : backoffAfter(policy, failures, thrown).wait,
  };
}

/** Keeps a failed attempt of `took` milliseconds for the job's trace. No replay reads it. */
export function recordTry(details: StepDetails, took: number, thrown: unknown): void {
  const error = JSON.parse(
    JSON.stringify(errorRecord(thrown), (key, value) => (key === "stack" ? undefined : value)),
  );
  const tries = [...(details.tries ?? [])];
  // The first attempt always stays. It began at the step's `started_at`, which ties the others' times to the
  // database's clock.
  if (tries.length >= MAX_TRIES) tries.splice(1, 1);
  tries.push({ attempt: details.failures ?? 1, at: Date.now() - took, took, error });
  details.tries = tries;
}
