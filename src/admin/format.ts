// The words and numbers that the CLI and the dashboard share, as plain text.
import type { AttemptOutcome } from "../schema/types.js";
import type { Count, RelatedJob, WaitReason } from "./types.js";

const UNITS = [
  ["d", 86_400_000],
  ["h", 3_600_000],
  ["m", 60_000],
  ["s", 1_000],
] as const;

const CENTURY = 100 * 365 * 86_400_000;

/** These follow "Attempt 2". */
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

/** "85ms", "1.2s", "4m 10s", "45m": a second unit only while the first is small. */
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

/** What goes into a sentence: text in the CLI, and links in the dashboard. */
export interface Mentions<Part> {
  name: Part;
  job(job: RelatedJob): Part;
  time(time: Date): Part;
}

/** A sentence about a waiting job, in pieces to be joined. */
export function explainWait<Part>(reason: WaitReason, mention: Mentions<Part>): (string | Part)[] {
  switch (reason.kind) {
    case "delay":
    case "backoff": {
      const why = reason.kind === "delay" ? "delayed" : "backing off after a failed attempt";
      return [`It is ${why}, and will be due `, mention.time(reason.until), "."];
    }
    case "sleep":
      return ["It sleeps, and will wake ", mention.time(reason.until), "."];
    case "message": {
      const what = `It waits for the message ${reason.messages.map(quoted).join(" or ")}`;
      return reason.until ? [`${what}, or wakes `, mention.time(reason.until), "."] : [`${what}.`];
    }
    case "children":
      return [`It waits for its children from ${reason.steps.map(quoted).join(" and ")}.`];
    case "paused":
      return ["No worker will take it while ", mention.name, " is paused."];
    case "keyPaused":
      return ["No worker will take it while its limit key is paused."];
    case "parent":
    case "fifoKey": {
      const what = reason.kind === "parent" ? "for its parent" : "its turn on its fifoKey, behind";
      return [`It waits ${what} `, mention.job(reason.job), `, which is ${reason.job.status}.`];
    }
    case "worker":
      return ["It is due, and waits for a worker with a free slot for ", mention.name, "."];
    default: {
      const whose = reason.kind === "limit" ? "Its name" : "Its key";
      const when = reason.limit === "rate" ? "in each period" : "at once";
      return [`${whose} is at its limit of ${counted(reason.max)} ${when}.`];
    }
  }
}

function quoted(name: string): string {
  return JSON.stringify(name);
}

function toWholeSeconds(ms: number): number {
  return Math.round(ms / 1_000) * 1_000;
}
