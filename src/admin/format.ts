import type { Count } from "./types.js";

/** "1,234" if exact, "~1.2M" if estimated, and "5,000+" if only a lower bound is known. */
export function formatCount({ value, precision }: Count): string {
  if (precision !== "about") {
    return value.toLocaleString("en-US") + (precision === "atLeast" ? "+" : "");
  }
  return `~${value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 2 })}`;
}
