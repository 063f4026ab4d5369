// Checks for the options that users pass. Each check throws INVALID_OPTION with a message that
// names the option, says what was expected, and shows what was given.

import { DAY, durationAdvice, formatDuration, MINUTE, parseDuration, YEAR } from "./duration.js";
import { JobsError } from "./errors.js";

export { type Duration, formatDuration } from "./duration.js";

export const MAX_INT = 2 ** 31 - 1;

/**
 * Makes the error for a bad option. The message shows `got`, so never pass a payload or a result.
 */
export function invalid(what: string, expected: string, got: unknown, advice?: string): JobsError {
  const message = `${what} must be ${expected}, but got ${describe(got)}.`;
  return new JobsError("INVALID_OPTION", advice ? `${message} ${advice}` : message);
}

/** A short description of a value, for an error message. */
export function describe(value: unknown): string {
  if (typeof value === "string") {
    if (value.includes("://")) return "a URL"; // it may hold a password
    return JSON.stringify(value.length > 60 ? `${value.slice(0, 60)}…` : value);
  }
  if (typeof value === "bigint") return `the bigint ${value}`;
  if (typeof value === "function") return "a function";
  if (value instanceof Date) return Number.isNaN(value.getTime()) ? "an invalid Date" : "a Date";
  if (Array.isArray(value)) return "an array";
  return isObject(value) ? "an object" : String(value);
}

export function isObject(value: unknown): value is Record<PropertyKey, unknown> {
  return typeof value === "object" && value !== null;
}

/** Refuses a misspelt option, which would otherwise do nothing in silence. */
export function checkKeys(where: string, options: unknown, known: readonly string[]): void {
  if (Object.prototype.toString.call(options) !== "[object Object]") {
    throw invalid(`${where}: options`, "an object", options);
  }
  for (const key of Object.keys(options as object)) {
    if (!known.includes(key)) {
      throw new JobsError(
        "INVALID_OPTION",
        `${where}: unknown option ${describe(key)}. The options are ${known.join(", ")}.`,
      );
    }
  }
}

export function wholeNumber(what: string, value: unknown, min: number, max = MAX_INT): number {
  if (typeof value === "number" && Number.isInteger(value) && value >= min && value <= max) {
    return value;
  }
  throw invalid(what, `a whole number from ${min} to ${max}`, value);
}

export function boolean(what: string, value: unknown): boolean {
  if (typeof value === "boolean") return value;
  throw invalid(what, "true or false", value);
}

export function checkFunction(what: string, value: unknown): void {
  if (typeof value !== "function") throw invalid(what, "a function", value);
}

export function checkSignal(what: string, value: unknown): void {
  if (value !== undefined && !(value instanceof AbortSignal))
    throw invalid(what, "an AbortSignal", value);
}

/** Reads a duration as milliseconds. */
export function duration(what: string, value: unknown, min = 0, max = 100 * YEAR): number {
  const ms = typeof value === "string" ? parseDuration(value) : value;
  if (typeof ms !== "number" || Number.isNaN(ms)) {
    const advice = durationAdvice(typeof value === "string" ? value : "");
    throw invalid(what, "milliseconds, or text with a unit", value, advice);
  }
  if (isTimestamp(value)) {
    const advice = "That looks like a timestamp. Subtract Date.now(), or enqueue with runAt.";
    throw invalid(what, "a length of time", value, advice);
  }
  if (ms < min || ms > max) {
    throw invalid(what, `a duration from ${formatDuration(min)} to ${formatDuration(max)}`, value);
  }
  return ms;
}

// True of a number that looks like `Date.now()`. Read as a duration, it would be about 60 years.
function isTimestamp(value: unknown): boolean {
  if (typeof value !== "number" || value < YEAR) return false;
  const ahead = value - Date.now();
  return ahead > -YEAR && ahead < 10 * YEAR;
}

/** Reads a duration that a Node timer will count, which overflows after 24.8 days. */
export function timerDuration(what: string, value: unknown, min: number): number {
  return duration(what, value, min, 24 * DAY);
}

/**
 * Reads how long a job is to wait. Users write `target - Date.now()`, which is negative once the
 * target has passed, so a negative number means no wait. A target more than a year ago is refused,
 * because it was probably null, or in seconds.
 */
export function waitDuration(what: string, value: unknown): number {
  return typeof value === "number" && value < 0 && value > -YEAR ? 0 : duration(what, value);
}

/**
 * Reads the age at which jobs are deleted. Other queues take a count of jobs, days or seconds
 * here, which as milliseconds would delete the history at once. Those numbers are small, and
 * unlike an age in milliseconds they hardly ever make whole minutes.
 */
export function ageDuration(what: string, value: unknown): number {
  const ms = duration(what, value);
  if (typeof value === "string" || ms >= DAY || ms % MINUTE === 0) return ms;
  const advice = `A number is milliseconds, not a count of jobs, days or seconds. Give a unit, such as "7d" or "${ms}ms".`;
  throw invalid(what, "an age", value, advice);
}

/**
 * Reads a rate's period. A number that looks like seconds is refused, because as milliseconds it
 * would let 1,000 times too many jobs through.
 */
export function periodDuration(what: string, value: unknown): number {
  const ms = duration(what, value, 1);
  if (typeof value === "string" || (ms > 60 && ms !== 3_600 && ms !== 86_400)) return ms;
  const advice = `A number is milliseconds, and this looks like seconds. Write "${ms}s" or "${ms}ms".`;
  throw invalid(what, "a period", value, advice);
}
