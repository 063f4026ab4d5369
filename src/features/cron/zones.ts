// Checks a schedule's time zone. Abbreviations such as "EST" are refused, because they are
// ambiguous.

import { JobsError } from "../../errors.js";
import { describe } from "../../options.js";

/** The zones that people most often mean by an abbreviation. */
const LIKELY_ZONES: [RegExp, string][] = [
  [/^bst$/, "Europe/London"],
  [/^(ce|me)s?t$/, "Europe/Berlin"],
  [/^ees?t$/, "Europe/Athens"],
  [/^wes?t$/, "Europe/Lisbon"],
  [/^e[sd]?t$/, "America/New_York"],
  [/^c[sd]?t$/, "America/Chicago"],
  [/^m[sd]?t$/, "America/Denver"],
  [/^p[sd]?t$/, "America/Los_Angeles"],
  [/^hst$/, "Pacific/Honolulu"],
  [/^ist$/, "Asia/Kolkata"],
  [/^jst$/, "Asia/Tokyo"],
  [/^ae[sd]?t$/, "Australia/Sydney"],
];

const zoneNames = new Map<string, string>();

/** The zone as Intl spells it, whatever its letter case. */
export function zoneName(where: string, given: unknown): string {
  const timeZone = String(given).trim().toLowerCase();
  const refusal = (fault: string): JobsError => {
    const [, example = "Europe/Berlin"] = LIKELY_ZONES.find(([one]) => one.test(timeZone)) ?? [];
    const message = `${where}: ${describe(given)} ${fault}. Use an IANA name such as "${example}".`;
    return new JobsError("INVALID_SCHEDULE", message);
  };

  // Intl accepts some abbreviations, but reads "BST" as Dhaka and "EST" as Panama, which have no
  // summer time.
  if (/^[a-z]{1,3}t$/.test(timeZone) && timeZone !== "gmt") {
    throw refusal("is an abbreviation, which can stand for several time zones");
  }
  try {
    const name =
      zoneNames.get(timeZone) ??
      new Intl.DateTimeFormat("en", { timeZone }).resolvedOptions().timeZone;
    zoneNames.set(timeZone, name);
    return name;
  } catch {
    throw refusal("is not a time zone");
  }
}
