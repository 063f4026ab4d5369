// What becomes of a call's error. If the error ends the handler, the job is retried and the call runs again. But a
// handler that catches the error and then makes another call has acted on it, for example by releasing stock. Such
// an error is handled, and is final: it is stored with `kept` set before the next call starts, and every later run
// gets it again.
import { errorRecord } from "../../../core/settle/error-record.js";
import { type ErrorCode, JobsError, PermanentError } from "../../../errors.js";
import { isObject } from "../../../options.js";
import type { ErrorRecord } from "../../../schema/types.js";
import type { Call } from "./call.js";
import type { Entry } from "./log.js";

/** The failures that one handler has got, in order. */
export class Failures {
  readonly #calls: Call[] = [];
  /** How many of those failures the handler has followed with another call. */
  #followed = 0;

  get count(): number {
    return this.#calls.length;
  }

  get unhandled(): Call[] {
    return this.#calls.slice(this.#followed).filter(({ entry }) => !entry.kept);
  }

  add(call: Call): void {
    if (call.entry.kept && this.#followed === this.count) this.#followed++;
    this.#calls.push(call);
  }

  /** True if this is the error of one of the handler's calls. */
  has(thrown: unknown): boolean {
    return this.#calls.some(
      ({ result }) => result && "thrown" in result && result.thrown === thrown,
    );
  }

  /** True if starting this call would make some failure final. */
  wouldHandle(call: Pick<Call, "failuresSeen">): boolean {
    return call.failuresSeen > this.#followed;
  }

  /** Marks the failures that came before this call as handled, and gives those that were not handled already. */
  markHandledBefore(call: Pick<Call, "failuresSeen">): Call[] {
    if (!this.wouldHandle(call)) return [];
    const calls = this.#calls.slice(this.#followed, call.failuresSeen);
    this.#followed = call.failuresSeen;
    const fresh = calls.filter(({ entry }) => !entry.kept);
    for (const { entry } of fresh) entry.kept = true;
    return fresh;
  }

  /** The call that threw this error, or the error's `cause`. */
  sourceOf(thrown: unknown): Call | undefined {
    const errors = [thrown, ...(thrown instanceof Error && thrown.cause ? [thrown.cause] : [])];
    const threwIt = ({ result }: Call): boolean =>
      result !== undefined && "thrown" in result && errors.includes(result.thrown);
    // The same error object may be thrown many times, so the latest call counts. A race only passes on a step's
    // error, so that step is preferred.
    return (
      this.#calls.findLast((call) => call.entry.kind !== "race" && threwIt(call)) ??
      this.#calls.findLast(threwIt)
    );
  }

  /** True if no retry of the job could end differently than with this error. */
  isFinal(thrown: unknown): boolean {
    const source = this.sourceOf(thrown);
    // A step with attempts of its own has used them up. Retrying the job as well would multiply them.
    return source !== undefined && (source.entry.kept || source.operation.isCounted === true);
  }
}

/** Puts into the entry what a replay needs in order to throw this again. */
export function recordError(entry: Entry, thrown: unknown): void {
  entry.error = withExactCodes(errorRecord(thrown), thrown);
  const isJson = thrown == null || ["string", "number", "boolean"].includes(typeof thrown);
  if (isJson) entry.details.thrown = { value: thrown };
  else delete entry.details.thrown;
}

// A job's history turns each `code` into text, and keeps `status` only if it is an HTTP status. A handler may
// compare either exactly, so a step's error keeps both as they were.
function withExactCodes(record: ErrorRecord, thrown: unknown): ErrorRecord {
  try {
    if (!isObject(thrown)) return record;
    for (const key of ["code", "status"]) {
      const value = thrown[key];
      if (Number.isFinite(value) || (typeof value === "string" && value.length <= 200))
        Object.assign(record, { [key]: value });
    }
    if (record.cause) withExactCodes(record.cause, thrown.cause);
  } catch {
    // A getter that throws leaves the record as it is.
  }
  return record;
}

export function restoreError({ error, details }: Entry): unknown {
  return details.thrown ? details.thrown.value : errorFrom(error as ErrorRecord);
}

function errorFrom({ name, message, cause, errors, ...rest }: ErrorRecord): Error {
  const options = cause && { cause: errorFrom(cause) };
  let error = new Error(message, options);
  if (errors) error = new AggregateError(errors.map(errorFrom), message, options);
  else if (name === "JobsError") error = new JobsError(rest.code as ErrorCode, message, options);
  else if (name === "PermanentError") error = new PermanentError(message, options);
  return Object.assign(error, { name }, rest);
}
