// Parsers for the CLI's arguments. They accept values as people type them, and refuse a value that
// could mean two things.

import { InvalidArgumentError } from "commander";
import { STATUSES_AND_STATES } from "../../admin/filters/filter.js";
import { loosely } from "../../admin/format.js";
import { durationAdvice, parseDuration } from "../../duration.js";
import type { JobStatus } from "../../schema/types.js";

const OTHER_SPELLINGS: Record<string, JobStatus> = {
  canceled: "cancelled",
  complete: "completed",
  running: "processing",
};

/** Refuses an option that is given twice. Commander would silently keep only the last value. */
export function once<T>(parse: (text: string) => T): (text: string, earlier: T | undefined) => T {
  return (text, earlier) => {
    if (earlier !== undefined) throw new InvalidArgumentError("Give this option only once.");
    return parse(text);
  };
}

export function integer(min: number, max: number): (text: string) => number {
  return (text) => {
    const value = /^[+-]?\d+$/.test(text.trim()) ? Number(text) : Number.NaN;
    if (value >= min && value <= max) return value;
    throw new InvalidArgumentError(`Give a whole number from ${min} to ${max}, in digits only.`);
  };
}

export const port = integer(0, 65_535);

export function jobId(text: string): number {
  // No commas: "1,234" could be one id or two.
  const id = Number(/^#?(\d+)$/.exec(text.trim())?.[1]);
  if (Number.isSafeInteger(id)) return id;
  throw new InvalidArgumentError("An id is a number, such as 42. Put spaces between several.");
}

export function jobIds(text: string, earlier: number[] = []): number[] {
  earlier.push(...text.trim().split(/\s+/).map(jobId));
  return earlier;
}

export type Status = (typeof STATUSES_AND_STATES)[number];

export function statuses(text: string, earlier: Status[] = []): Status[] {
  const given = text.split(",").map((word) => {
    const key = loosely(word);
    const status = Object.hasOwn(OTHER_SPELLINGS, key) ? OTHER_SPELLINGS[key] : key;
    if (STATUSES_AND_STATES.includes(status as Status)) return status as Status;
    throw new InvalidArgumentError(`The statuses are ${STATUSES_AND_STATES.join(", ")}.`);
  });
  return [...new Set([...earlier, ...given])];
}

/** A duration as milliseconds. */
export function timeSpan(text: string): number {
  const ms = parseDuration(text);
  if (ms === undefined) throw new InvalidArgumentError(durationAdvice(text));
  return ms;
}

/**
 * Reads a point in time as ISO 8601 text. Whether that day exists is checked later, by the library.
 */
export function instant(text: string): string {
  const [, day, hour, rest = ":00", zone] =
    /^(\d{4}-\d\d-\d\d)(?:(?:T|\s+)(\d\d?)(:\d\d(?::\d\d(?:\.\d+)?)?))?\s*(.*)$/i.exec(
      text.trim().replace(/^(\d{4})[/.](\d\d)[/.]/, "$1-$2-"),
    ) ?? [];
  const offset = zone?.replace(/^(UTC|GMT)$/i, "Z").replace(/^(UTC|GMT)/i, "");
  if (day && offset && /^(Z|[+-]\d\d(:?\d\d)?)$/i.test(offset)) {
    const full = offset.length === 3 ? `${offset}:00` : offset;
    return `${day}T${(hour ?? "0").padStart(2, "0")}${rest}${full}`;
  }
  throw new InvalidArgumentError(
    `${day && !zone ? "It needs a time zone. " : ""}Write it year first, such as ` +
      '"2030-01-31 09:00 UTC" or "2030-01-31T09:00+01:00".',
  );
}

/** Reads a point in time as ISO 8601 text, or a duration such as "2h ago" as milliseconds. */
export function moment(text: string): string | number {
  if (/^\s*\d+[-/.]\d+[-/.]\d/.test(text)) return instant(text);
  return timeSpan(text.replace(/\s+ago\s*$/i, ""));
}

export function pairs(text: string, earlier: [string, string][] = []): [string, string][] {
  const [, key, value] = /^([^=<>!]+)=(?!=)(.*)$/s.exec(text) ?? [];
  if (key?.trim() && value?.trim()) return [...earlier, [key.trim(), value.trim()]];
  throw new InvalidArgumentError("Write it as column=value, such as orderId=42.");
}

/**
 * Refuses an empty host, as from a variable that is not set, because it would listen on every
 * network.
 */
export function host(text: string): string {
  if (text.trim()) return text.trim().toLowerCase();
  throw new InvalidArgumentError("Give an address, such as 127.0.0.1.");
}
