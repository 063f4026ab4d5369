// The numbers and times that the CLI and the dashboard share, as plain text.
import type { AttemptOutcome } from "../schema/types.js";
import type { Count } from "./types/index.js";

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1_000],
] as const;

const CENTURY = 100 * 365 * 86_400_000;

/** How each outcome reads after the words "Attempt 2". */
export const OUTCOMES: Record<AttemptOutcome, string> = {
  threw: "threw",
  timed_out: "timed out",
  lost: "lost its worker",
};

export function number(value: number): string {
  return value.toLocaleString("en-US");
}

/** "1 job", "2,500 jobs". */
export function counted(count: number, noun = "job"): string {
  return `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
}

/** "1,234" if exact, "~1.2M" if estimated, and "5,000+" if only a lower bound is known. */
export function formatCount({ value, precision }: Count): string {
  if (precision !== "about") return number(value) + (precision === "atLeast" ? "+" : "");
  return `~${value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 2 })}`;
}

/**
 * A length of time: "85ms", "1.2s", "4m 10s", "45m". A second unit is shown only while the first
 * number is below ten.
 */
export function span(ms: number): string {
  if (ms < 999.5) return `${Math.max(0, Math.round(ms))}ms`;
  if (ms < 10_000) return `${Math.round(ms / 100) / 10}s`;
  const rounded = toWholeSeconds(ms);
  const [[unit, size] = UNITS[3], next] = UNITS.filter(([, size]) => rounded >= size);
  const whole = Math.floor(rounded / size);
  const rest = next && whole < 10 ? Math.floor((rounded % size) / next[1]) : 0;
  return `${number(whole)}${unit}${rest > 0 ? ` ${rest}${next?.[0]}` : ""}`;
}

/** "3m ago" or "in 2h". Pass the database's `now`, since this machine's clock may differ. */
export function relative(time: Date, now: Date): string {
  const ahead = time.getTime() - now.getTime();
  if (isInfinite(time, now)) return ahead > 0 ? "never" : "long ago";
  if (Math.abs(ahead) < 1_000) return "just now";
  const length = span(toWholeSeconds(Math.abs(ahead)));
  return ahead > 0 ? `in ${length}` : `${length} ago`;
}

/** True for Postgres's `infinity` and `-infinity`, and for dates that are as good as those. */
export function isInfinite(time: Date, now: Date): boolean {
  return Math.abs(time.getTime() - now.getTime()) > CENTURY;
}

export function utc(time: Date): string {
  return `${time.toISOString().replace("T", " ").slice(0, -5)} UTC`;
}

/** In a schedule's own zone: "2030-01-31 09:00 Europe/Berlin". */
export function zoned(time: Date, timeZone: string): string {
  try {
    // Swedish dates are written year first.
    const text = time.toLocaleString("sv-SE", { timeZone, dateStyle: "short", timeStyle: "short" });
    return `${text} ${timeZone}`;
  } catch {
    return utc(time); // the row names a zone that this runtime does not know
  }
}

/** For comparing names: "Send Receipt", "send_receipt" and "sendReceipt" are alike. */
export function loosely(text: string): string {
  return text
    .normalize()
    .toLowerCase()
    .replace(/[\s_-]/g, "");
}

function toWholeSeconds(ms: number): number {
  return Math.round(ms / 1_000) * 1_000;
}
