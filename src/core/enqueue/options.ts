import { checkKeys, invalid, timerDuration, waitDuration, wholeNumber } from "../../options.js";
import type { StoredOptions } from "../../schema/types.js";
import type { EnqueueOptions } from "../../types/enqueue.js";
import { priorityOption } from "../define/spec.js";
import type { Spec } from "../hooks.js";
import type { JobRow } from "../types.js";
import { checkApart } from "./combinations.js";

// Without a zone the time would depend on the machine, and 01/02/2030 on the reader.
const ISO_TIME = /^(\d{4}-\d\d-\d\d)[T ]\d\d:\d\d(:\d\d(\.\d+)?)? ?(Z|[+-]\d\d(:?\d\d)?)$/i;

/** Checks the options of one job, and gives them as its columns. */
export function rowFromOptions(where: string, spec: Spec, options: EnqueueOptions): JobRow {
  checkKeys(where, options, spec.enqueueOptions);
  checkApart(where, options, "delay", ["runAt"]);
  const { delay, runAt, priority = spec.priority, maxAttempts, timeout } = options;

  const row: JobRow = {};
  if (priority !== 0) row.priority = priorityOption(`${where}: priority`, priority);
  if (maxAttempts !== undefined)
    row.max_attempts = wholeNumber(`${where}: maxAttempts`, maxAttempts, 1);
  if (timeout !== undefined)
    storeOption(row, { timeout: timerDuration(`${where}: timeout`, timeout, 1) });
  if (runAt !== undefined) row.run_at = instant(`${where}: runAt`, runAt);
  // A delay of 0 is no delay, so that the calls of one transaction keep their order.
  const wait = delay === undefined ? 0 : waitDuration(`${where}: delay`, delay);
  if (wait > 0) row["+run_at"] = wait;

  for (const feature of spec.tables.features) feature.enqueueOptions?.read(where, options, row);
  return row;
}

/**
 * Adds a key to a new job's `dj_options`. List the key in `StoredOptions`, and read it back through the `returning`
 * of an `onClaim` hook. A later debounced enqueue replaces the whole column with its own options.
 */
export function storeOption(row: JobRow, option: StoredOptions): void {
  row.dj_options = { ...(row.dj_options as StoredOptions | undefined), ...option };
}

/** Reads a moment, and gives it as ISO text. */
export function instant(what: string, value: unknown): string {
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
