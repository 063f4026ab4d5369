import type { Context } from "./context.js";
import { countUpTo, type Group } from "./sql/count.js";
import type { Count } from "./types.js";

/** "1,234" if exact, "~1.2M" if estimated, and "5,000+" if only a lower bound is known. */
export function formatCount({ value, precision }: Count): string {
  if (precision !== "about") {
    return value.toLocaleString("en-US") + (precision === "atLeast" ? "+" : "");
  }
  return `~${value.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 2 })}`;
}

export function sumOf(counts: Count[]): Count {
  const precisions = counts.map((count) => count.precision);
  return {
    value: counts.reduce((sum, count) => sum + count.value, 0),
    precision: (["about", "atLeast"] as const).find((kind) => precisions.includes(kind)) ?? "exact",
  };
}

/**
 * Counts groups exactly as far as the budget goes. Most are small, so all get an equal share of
 * a quarter of it first, and those that outgrow their share then divide what is left.
 */
export async function countGroups(
  { db, tables, budget }: Context,
  groups: Group[],
  since = Number.NEGATIVE_INFINITY,
): Promise<(Group & Count)[]> {
  const counted = groups.map((group): Group & Count => ({
    ...group,
    value: 0,
    precision: "atLeast",
  }));
  let left = budget;
  for (const part of [0.25, 1]) {
    const open = counted.filter((group) => group.precision !== "exact");
    if (open.length === 0) break;
    const cap = Math.ceil((left * part) / open.length);
    const values = await countUpTo(db, tables, open, cap, since);
    for (const [index, group] of open.entries()) {
      group.value = values[index] ?? 0;
      if (group.value === cap) continue;
      group.precision = "exact";
      left -= group.value;
    }
  }
  return counted;
}
