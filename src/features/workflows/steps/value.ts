// The values of steps and progress, on their way into JSON.

import { JobsError } from "../../../errors.js";
import { isObject } from "../../../options.js";
import { isPlain, reasonOf, toJsonText } from "../../../payloads/json.js";

/** What the results of pg, and of Neon's drivers that follow it, hold besides data. */
const DRIVER_KEYS = [
  "fields",
  "oid",
  "rowAsArray",
  "RowCtor",
  "parseRow",
  "viaNeonFetch",
  "_parsers",
  "_types",
  "_prebuiltEmptyResultObject",
];

/**
 * What to store of a step's value. `(tx) => tx.update(…)` returns the driver's result, which has type parsers that
 * JSON cannot hold, so those are left out. A driver's result is recognised by them, because the app's own data may
 * well have `rows` and `fields`.
 */
function stepData(value: unknown): unknown {
  if (!isObject(value) || !Array.isArray(value.rows) || !("rowCount" in value)) return value;
  if (!("_types" in value || "rowAsArray" in value)) return value;
  // A plain object may be a copy to which the app has added keys, such as `_id`.
  const isInternal = (key: string): boolean =>
    DRIVER_KEYS.includes(key) || (key.startsWith("_") && !isPlain(value));
  return Object.fromEntries(Object.entries(value).filter(([key]) => !isInternal(key)));
}

/** The JSON to store for what a step has given, if it gave anything. */
export function stepJson(root: string, value: unknown, maxBytes: number): string | undefined {
  if (value === undefined) return undefined;
  try {
    return toJsonText(stepData(value), maxBytes);
  } catch (error) {
    const { message } = notStorable(root, error);
    throw new JobsError("INVALID_STEP", `${message} A retry of the job runs this step again.`);
  }
}

export function notStorable(root: string, error: unknown): JobsError {
  return new JobsError("INVALID_STEP", `This cannot be stored: ${reasonOf(root, error)}.`);
}
