import { reviewOnce } from "../core/reviews.js";
import { findMarks } from "../core/survey.js";
import type { Review } from "../schema/types.js";
import type { Context } from "./context.js";
import { Loop } from "./loop.js";
import { Sweeper } from "./sweeper.js";

/** A row that a review met locked is most often free again at once. */
const FIRST_RETRY = 5;
const MAX_STALLS = 5;

/** Frees waiting jobs whose turn has come, whichever worker handles their names. */
export class Reviewer {
  /** How many times it has freed jobs. */
  total = 0;

  readonly #context: Context;
  readonly #onFreed: (names: string[]) => void;
  readonly #loop: Loop;
  readonly #sweeper: Sweeper;
  readonly #due = new Set<Review>();
  #retryIn = FIRST_RETRY;

  constructor(context: Context, onFreed: (names: string[]) => void) {
    this.#context = context;
    this.#onFreed = (names) => {
      this.total++;
      onFreed(names);
    };
    const onError = (error: unknown): void => context.reporter.error("free waiting jobs", error);
    this.#loop = new Loop(() => this.#step(), onError);
    const hooks = { onFreed: this.#onFreed, onSwept: () => this.wake(["line"]) };
    this.#sweeper = new Sweeper(context, hooks, onError);
  }

  wake(reviews: readonly Review[]): void {
    const own = reviews.filter((review) => review !== "line" || !this.#sweeper.active);
    for (const review of own) this.#due.add(review);
    if (own.length > 0) this.#loop.wake();
  }

  async stop(): Promise<void> {
    await Promise.all([this.#loop.stop(), this.#sweeper.stop()]);
  }

  /** For a drain: follows up every mark, but for those behind a row that stays locked. */
  async finish(): Promise<void> {
    const { database, tables } = this.#context;
    for (let stalls = 0; stalls < MAX_STALLS; ) {
      const reviews = await database.pooled((db) => findMarks(db, tables));
      if (reviews.length === 0) return;
      const { more, kept } = await this.#round(reviews);
      if (more.length > 0) continue;
      // The lock may be this worker's own, in a round that is still under way.
      if (!this.#loop.busy && !this.#sweeper.busy) stalls++;
      if (kept.length > 0) await new Promise((resolve) => setTimeout(resolve, FIRST_RETRY));
    }
  }

  /** Runs one batch of these reviews, and gives those that have more to do. */
  async #round(reviews: readonly Review[]): Promise<{ more: Review[]; kept: Review[] }> {
    const { database, tables } = this.#context;
    const round = await database.pooled((db) => reviewOnce(db, tables, reviews));
    if (round.freed.length > 0) this.#onFreed(round.freed);
    return round;
  }

  // If it fails, the next survey finds the marks again.
  async #step(): Promise<number | undefined> {
    const reviews = [...this.#due];
    this.#due.clear();
    const { more, kept } = await this.#round(reviews);
    for (const review of [...more, ...kept]) this.#due.add(review);
    if (more.includes("line")) {
      this.#due.delete("line");
      this.#sweeper.start();
    }
    if (more.length > 0) return 0;

    this.#retryIn =
      kept.length > 0 ? Math.min(2 * this.#retryIn, this.#context.pollInterval) : FIRST_RETRY;
    return kept.length > 0 ? this.#retryIn : undefined;
  }
}
