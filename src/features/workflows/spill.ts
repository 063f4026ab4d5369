// Postgres rewrites a whole jsonb value to change any part of it. If each step rewrote `steps`, 443
// steps of 10 kB would write 1.1 GB. So once `steps` is large, new steps collect in
// `dj_recent_steps`, and join the others now and then and when the run ends. That writes a tenth.
import { type SQL, sql } from "drizzle-orm";

/** Sizes are characters of JSON. Below this, `steps` is cheap to rewrite. */
const SMALL = 16_000;
/** Beyond this, `steps` may near the limit of jsonb, and it is a step that has to fail for that. */
const HUGE = 32_000_000;

/** All of a job's steps, or NULL. With no recent ones it is the stored value, which is not rewritten. */
export const ALL_STEPS: SQL = sql`coalesce(steps || dj_recent_steps, steps)`;

/** Decides for each step of one run where it goes. */
export class Spill {
  #total = 0;
  #recent = 0;

  /** Counts the steps that the job already has. Any of them may be recent, so the next joins them. */
  found(size: number): void {
    this.#total = size;
    this.#recent = Number.POSITIVE_INFINITY;
  }

  /** The column for a step of this size. The rule makes the two columns cost about the same. */
  place(size: number): "steps" | "recent" {
    const isCheap = this.#total < SMALL;
    this.#total += size;
    this.#recent += size;
    if (!isCheap && this.#total < HUGE && this.#recent ** 2 < 2 * size * this.#total)
      return "recent";
    this.#recent = 0;
    return "steps";
  }
}
