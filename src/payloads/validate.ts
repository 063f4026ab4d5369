// Validates payloads, results and message data against the app's schemas: `prepare` on the way into
// the database, and `parse` on the way out. Errors give the path to a bad value, and never the
// value.

import type { StandardSchemaV1 } from "@standard-schema/spec";
import { JobsError } from "../errors.js";
import { isObject } from "../options.js";
import { formatPath, fromJson, NotJson, reasonOf, toJson } from "./json.js";
import { addDefaults } from "./stored-form/defaults.js";
import { Draft } from "./stored-form/draft.js";
import { drive, type Runs } from "./stored-form/runs.js";
import { hasSameKeys } from "./stored-form/shapes.js";
import { dropStripped } from "./stored-form/stripped.js";

/** Most schemas are synchronous, and a promise for each of 100,000 payloads would be slow. */
export type MaybePromise<T> = T | Promise<T>;

/** Whose value is being checked, for error messages. */
export interface Subject {
  name: string;
  /** `data` is the data of a message. */
  part: "payload" | "result" | "data";
  /** The payload's index in a bulk enqueue. */
  index?: number | undefined;
}

const MAX_ISSUES = 5;

function serialize(subject: Subject, value: unknown, maxBytes: number): string {
  try {
    return toJson(value, maxBytes);
  } catch (error) {
    throw restated(subject, error);
  }
}

/** Stored JSON as it is, with no schema applied. */
export function deserialize(subject: Subject, json: string): unknown {
  try {
    return fromJson(json);
  } catch (error) {
    throw restated(subject, error);
  }
}

function restated(subject: Subject, error: unknown): unknown {
  if (!(error instanceof NotJson)) return error;
  return refusal(subject, `${formatPath(rootOf(subject), error.path)} ${error.message}.`);
}

/** A value on its way into the database: the JSON to store, and what a reader will get from it. */
export interface Prepared {
  json: string;
  read(): unknown;
}

/**
 * Checks a value as it will come back from JSON, so that nothing is stored that its reader would
 * refuse. The JSON to store is the schema's input, with the defaults filled in and without the keys
 * that the schema strips.
 *
 * `fillDefaults` is false for a schedule's payload, from which many jobs are made that each get
 * their own defaults.
 */
export function prepare(
  subject: Subject,
  schema: StandardSchemaV1 | undefined,
  value: unknown,
  maxBytes: number,
  { fillDefaults = true } = {},
): MaybePromise<Prepared> {
  const json = serialize(subject, value, maxBytes);
  if (!schema) return { json, read: () => JSON.parse(json) };

  const rewrite = function* (output: unknown): Runs<Prepared> {
    const draft = new Draft(schema, json, output);
    try {
      if (fillDefaults) yield* addDefaults(draft);
    } catch (error) {
      throw restated(subject, error);
    }
    yield* dropStripped(draft);
    return { json: serialize(subject, draft.input[0], maxBytes), read: () => output };
  };
  // The JSON is parsed again, because a transform may have changed the copy that the schema got.
  const prepared = (output: unknown): MaybePromise<Prepared> =>
    hasSameKeys(JSON.parse(json), output) ? { json, read: () => output } : drive(rewrite(output));
  const output = parse(subject, schema, json);
  return output instanceof Promise ? output.then(prepared) : prepared(output);
}

/** Parses a step's value or a job's progress. `root` is the value's name in an error message. */
export function readValue(root: string, json: string): unknown {
  try {
    return fromJson(json);
  } catch (error) {
    throw new JobsError("INVALID_STEP", `This cannot be read: ${reasonOf(root, error)}.`);
  }
}

/** Parses stored JSON and gives the schema's output for it. */
export function parse(
  subject: Subject,
  schema: StandardSchemaV1 | undefined,
  json: string,
): MaybePromise<unknown> {
  const value = deserialize(subject, json);
  if (!schema) return value;

  return validate(schema, value, (result) => {
    if (!result.issues) return result.value;
    const { issues } = result;
    if (value !== null) throw invalidValue(subject, issues, value);

    // `undefined` is stored as null, so a schema that refuses null gets a try with undefined.
    return validate(schema, undefined, (absent) => {
      if (absent.issues) throw invalidValue(subject, issues, value);
      return absent.value;
    });
  });
}

function validate(
  schema: StandardSchemaV1,
  value: unknown,
  read: (result: StandardSchemaV1.Result<unknown>) => unknown,
): MaybePromise<unknown> {
  const result = schema["~standard"].validate(value);
  return "then" in result ? Promise.resolve(result).then(read) : read(result);
}

function invalidValue(
  subject: Subject,
  issues: readonly StandardSchemaV1.Issue[],
  value: unknown,
): JobsError {
  const shown = issues.slice(0, MAX_ISSUES).map((issue) => explain(subject, issue, value));
  const more = issues.length - shown.length;
  return refusal(subject, shown.join("; ") + (more > 0 ? `; and ${more} more` : ""));
}

function refusal({ name, part }: Subject, reason: string): JobsError {
  const code = part === "result" ? "INVALID_RESULT" : "INVALID_PAYLOAD";
  const owner = part === "data" ? "message" : "job";
  return new JobsError(code, `Invalid ${part} for ${owner} "${name}": ${reason}`);
}

function rootOf({ part, index }: Subject): string {
  return index === undefined ? part : `${part}s[${index}]`;
}

function explain(subject: Subject, issue: StandardSchemaV1.Issue, root: unknown): string {
  const path = Array.from(issue.path ?? [], (step) => (typeof step === "object" ? step.key : step));
  const found = path.reduce((value, key) => (isObject(value) ? value[key] : undefined), root);
  const isDate = typeof found === "string" && /^\d{4}-\d\d-\d\dT[\d:.]+Z$/.test(found);
  const hint = isDate ? " (a Date reaches the schema as an ISO string, as it does from JSON)" : "";
  return `${formatPath(rootOf(subject), path)}: ${withoutValues(withoutReceived(issue), found)}${hint}`;
}

/**
 * Removes the value that Valibot quotes in a message. After a transform such as `trim`, that value
 * is no longer the text in the payload, so `withoutValues` alone would miss it.
 */
function withoutReceived(issue: StandardSchemaV1.Issue): string {
  const { kind, received } = issue as { kind?: unknown; received?: unknown };
  const isTypeName = kind === "schema" && /^[a-z]+$/i.test(String(received));
  if (typeof received !== "string" || isTypeName) return issue.message;
  return withoutValues(issue.message, received.replace(/^"(.*)"$/s, "$1"));
}

/**
 * Replaces the value in a message with "…". Some schema libraries quote the value that they refuse.
 */
function withoutValues(message: string, value: unknown): string {
  if (isObject(value)) return Object.values(value).reduce(withoutValues, message);
  if ((typeof value !== "string" && typeof value !== "number") || value === "") return message;

  const isWord = (character: string | undefined): boolean => /\w/.test(character ?? "");
  const text = String(value);
  return [text, JSON.stringify(text).slice(1, -1)].reduce(
    (rest, spelling) =>
      rest.replaceAll(spelling, (match, at: number) =>
        isWord(rest[at - 1]) || isWord(rest[at + match.length]) ? match : "…",
      ),
    message,
  );
}
