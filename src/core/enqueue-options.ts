import { JobsError } from "../errors.js";
import { boolean, checkKeys, duration, invalid, waitDuration, wholeNumber } from "../options.js";
import type { EnqueueOptions } from "../types/queue.js";
import type { JobRow } from "./insert.js";
import { keyOption } from "./keys.js";
import { priorityOption, type Spec } from "./spec.js";

const OPTIONS = [
  "delay",
  "runAt",
  "priority",
  "maxAttempts",
  "uniqueKey",
  "debounce",
  "throttle",
  "fifoKey",
  "blockOnFailure",
  "dependsOn",
];

// Without a zone the time would depend on the machine, and 01/02/2030 on the reader.
const ISO_TIME = /^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d(:?\d\d)?)$/i;

const MAX_PARENTS = 100_000;

/** An option that needs another, and options that cannot go together. */
const NEEDS = [
  ["debounce", "uniqueKey"],
  ["throttle", "uniqueKey"],
  ["blockOnFailure", "fifoKey"],
] as const;
const EXCLUDES = [
  ["delay", "runAt"],
  ["debounce", "delay"],
  ["debounce", "runAt"],
  ["debounce", "throttle"],
  ["debounce", "dependsOn"],
] as const;

/** Checks the options of one job, and gives them as the insert statement takes them. */
export function rowFromOptions(where: string, spec: Spec, options: EnqueueOptions): JobRow {
  checkKeys(where, options, OPTIONS);
  checkCombination(where, options);
  const {
    delay,
    runAt,
    priority = spec.priority,
    maxAttempts,
    uniqueKey,
    debounce,
    throttle,
  } = options;

  const row: JobRow = {};
  if (priority !== 0) row.priority = priorityOption(`${where}: priority`, priority);
  if (maxAttempts !== undefined)
    row.max_attempts = wholeNumber(`${where}: maxAttempts`, maxAttempts, 1);
  if (runAt !== undefined) row.run_at = instant(`${where}: runAt`, runAt);
  // A delay of 0 is no delay, so that the calls of one transaction keep their order.
  const wait = delay === undefined ? 0 : waitDuration(`${where}: delay`, delay);
  if (wait > 0) row.$delay = wait;

  if (uniqueKey !== undefined) row.unique_key = keyOption(`${where}: uniqueKey`, uniqueKey);
  if (throttle !== undefined) row.$throttle = duration(`${where}: throttle`, throttle, 1);
  if (debounce !== undefined) {
    row.$delay = duration(`${where}: debounce`, debounce);
    row.debounced = true;
  }
  addOrder(where, row, options);
  return row;
}

function addOrder(
  where: string,
  row: JobRow,
  { fifoKey, blockOnFailure, dependsOn }: EnqueueOptions,
): void {
  if (fifoKey !== undefined) {
    row.fifo_key = keyOption(`${where}: fifoKey`, fifoKey);
    row.status = "waiting";
    row.to_review = "line";
    if (boolean(`${where}: blockOnFailure`, blockOnFailure ?? false)) row.block_on_failure = true;
  }
  if (dependsOn === undefined) return;
  if (!Array.isArray(dependsOn))
    throw invalid(`${where}: dependsOn`, "an array of job ids", dependsOn);
  if (dependsOn.length > MAX_PARENTS) {
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: dependsOn can have ${MAX_PARENTS} job ids at most, but has ${dependsOn.length}.`,
    );
  }
  for (const id of dependsOn)
    wholeNumber(`${where}: each id in dependsOn`, id, 1, Number.MAX_SAFE_INTEGER);
  if (dependsOn.length === 0) return;
  row.depends_on = [...new Set(dependsOn)];
  row.blocked_by = dependsOn[0];
  row.status = "waiting";
  row.to_review = "parents";
}

function checkCombination(where: string, options: EnqueueOptions): void {
  for (const [option, needed] of NEEDS) {
    if (options[option] !== undefined && options[needed] === undefined) {
      throw new JobsError("INVALID_OPTION", `${where}: ${option} needs a ${needed}.`);
    }
  }
  for (const [one, other] of EXCLUDES) {
    if (options[one] !== undefined && options[other] !== undefined) {
      throw new JobsError("INVALID_OPTION", `${where}: give either ${one} or ${other}, not both.`);
    }
  }
}

function instant(what: string, value: unknown): string {
  const date = typeof value === "string" ? parseIso(value.trim()) : value;
  const year = date instanceof Date ? date.getUTCFullYear() : Number.NaN;
  if (date instanceof Date && year >= 1 && year <= 9999) return date.toISOString();
  throw invalid(what, 'a Date, or ISO text with a zone such as "2030-01-31T09:00:00Z"', value);
}

function parseIso(text: string): Date | undefined {
  const [, day] = ISO_TIME.exec(text) ?? [];
  // `Date` would read 30 February as a day in March.
  if (day === undefined || new Date(day).toJSON()?.slice(0, 10) !== day) return undefined;
  return new Date(text.toUpperCase().replace("T", " "));
}
