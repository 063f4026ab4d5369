// Parses and formats durations such as "30s", for options and the command line alike.
import parseMs from "ms";

/** Milliseconds, or text with units: `"250ms"`, `"30s"`, `"5 minutes"`, `"1h30m"`, `"7d"`. */
export type Duration = number | string;

export const SECOND = 1_000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;
export const YEAR = 365.25 * DAY;

// "M" is months in many libraries, and so is an "m" that stands next to years or before days.
// As minutes, "6M" would keep six minutes of history instead of half a year.
const CAPITAL_M = /\d\s*M(?![a-zA-Z])/;
const MONTHS = /\d\s*mo|y[a-z]*[\s,]*[\d.]+\s*m(?![a-z])|\d\s*m[\s,]*[\d.]+\s*[dw]/i;

/** "90s", "1.5 Hours", "1h30m" or "1 day, 2 hours" as milliseconds, or undefined if it is unclear. */
export function parseDuration(text: string): number | undefined {
  if (text.trim() === "0") return 0;
  if (mayMeanMonths(text)) return undefined;

  let total = 0;
  let lastUnit = Number.POSITIVE_INFINITY;
  for (const term of text.trim().split(/(?<=[a-z])[\s,]*(?:\band\b\s*)?(?=[\d.])/i)) {
    // Each number needs a unit: "30" is as likely to mean seconds as milliseconds.
    const [, count, name] = /^(\d*\.?\d+)\s*([a-z]+)$/i.exec(term) ?? [];
    const unit = name && parseMs(`1${name}` as parseMs.StringValue);
    if (!unit || unit >= lastUnit) return undefined;
    total += Number(count) * unit;
    lastUnit = unit;
  }
  return total;
}

/** What to write instead of text that `parseDuration` does not take. */
export function durationAdvice(text: string): string {
  return mayMeanMonths(text)
    ? 'Write minutes as "min", and months as days, such as "30d".'
    : 'Give a number and a unit, such as "30s", "1h30m" or "7 days".';
}

function mayMeanMonths(text: string): boolean {
  return CAPITAL_M.test(text) || MONTHS.test(text);
}

export function formatDuration(ms: number): string {
  const short = parseMs(Math.round(ms));
  return parseMs(short as parseMs.StringValue) === Math.round(ms) ? short : `${Math.round(ms)}ms`;
}
