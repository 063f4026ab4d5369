/** Something wrong with a setup, in words that suit both a worker's error and `doctor`. */
export interface Problem {
  summary: string;
  /** What to do about it. */
  advice: string;
  /** A command or statements to copy, on one line. */
  fix?: string;
}

export const MIGRATE = "npx drizzle-kit generate && npx drizzle-jobs migrate";

/** "a", "a and b", "a, b and c", with repeats left out. */
export function listed(items: string[]): string {
  const distinct = [...new Set(items)];
  return [distinct.slice(0, -1).join(", "), distinct.at(-1)].filter(Boolean).join(" and ");
}
