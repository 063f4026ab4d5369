// Turns a schema's output into plain data, so that two outputs can be compared. JSON would not do,
// because a `toJSON` may redact, and a Date would equal its text.
import { isObject } from "../../options.js";
import { isPlain } from "../json.js";

// Markers within a snapshot. No payload can contain them, because jsonb cannot hold a NUL.
const TYPE = "\0type";
const OPAQUE = "\0opaque";

export function snapshot(value: unknown, seen = new Set<unknown>()): unknown {
  if (typeof value === "function" || seen.has(value)) return OPAQUE;
  if (typeof value === "bigint" || typeof value === "symbol") return { [TYPE]: String(value) };
  if (!isObject(value)) return value;

  seen.add(value);
  const copy = (part: unknown): unknown => snapshot(part, seen);
  const fields = Array.isArray(value)
    ? value.map(copy)
    : Object.fromEntries(Object.entries(value).map(([key, field]) => [key, copy(field)]));
  if (!isInstance(value)) {
    seen.delete(value);
    return fields;
  }
  const items = value instanceof Map || value instanceof Set ? [...value] : undefined;
  const json: unknown = typeof value.toJSON === "function" ? value.toJSON() : undefined;
  // An instance that shows no fields probably has private ones. So does an instance with a `toJSON`
  // whose visible fields are all primitives.
  const shows = Object.values(value).some((field) => json === undefined || isObject(field));
  const isOpaque = !shows && !items && !isBuiltIn(value);
  const type = [value.constructor?.name, copy(items ?? json)];
  return { ...fields, [TYPE]: type, ...(isOpaque && { [OPAQUE]: OPAQUE }) };
}

/** True if a snapshot holds something that cannot be looked into, such as a function. */
export function hasOpaque(part: unknown): boolean {
  return part === OPAQUE || (isObject(part) && Object.values(part).some(hasOpaque));
}

/** True if the value's JSON says all that there is to say about it. */
export function isData(value: unknown): boolean {
  if (!isObject(value) || isBuiltIn(value)) return typeof value !== "function";
  return !isInstance(value) && Object.values(value).every(isData);
}

function isInstance(value: object): boolean {
  return !Array.isArray(value) && !isPlain(value);
}

function isBuiltIn(value: object): boolean {
  return value.constructor === Date || value.constructor === URL;
}
