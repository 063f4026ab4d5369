import { REVIEW_BATCH, type Reviewed, type Where } from "../core/review.js";
import { reviewKeys, skimLines } from "../features/fifo/review.js";
import type { Context } from "./context.js";
import { Loop } from "./loop.js";

/** The pause between batches that can wait. A job on a new key may have to wait as long. */
const REST = 250;
/** Skims come a second apart, or take a tenth of the time if that is less. */
const SKIM_INTERVAL = 1_000;

export interface SweeperHooks {
  onFreed(names: string[]): void;
  /** No more than a batch is left. */
  onSwept(): void;
}

/**
 * Takes over when more jobs have joined `fifoKey` lines than one review holds.
 *
 * Most of them have to wait anyway, and clearing a mark costs as much as a claim. So it first
 * skims the pile for keys that are free. Then it clears the marks from the newest, since the
 * oldest go by themselves when their jobs get their turn.
 */
export class Sweeper {
  active = false;

  readonly #context: Context;
  readonly #hooks: SweeperHooks;
  readonly #loop: Loop;
  #nextSkimAt = 0;
  #stopped = false;

  constructor(context: Context, hooks: SweeperHooks, onError: (error: unknown) => void) {
    this.#context = context;
    this.#hooks = hooks;
    this.#loop = new Loop(() => this.#step(), onError);
  }

  get busy(): boolean {
    return this.#loop.busy;
  }

  start(): void {
    this.active = true;
    this.#loop.wake();
  }

  stop(): Promise<void> {
    this.#stopped = true;
    return this.#loop.stop();
  }

  async #step(): Promise<number | undefined> {
    if (performance.now() >= this.#nextSkimAt) {
      await this.#freeKeys();
      return this.#linesMoveFast() ? REST : 0;
    }

    const { found, kept, freed } = await this.#review("newest");
    if (found < REVIEW_BATCH) {
      this.active = false;
      this.#hooks.onSwept();
      return undefined;
    }
    return kept > found / 2 || (freed.length === 0 && this.#linesMoveFast()) ? REST : 0;
  }

  // Then the database has better things to do than clear marks.
  #linesMoveFast(): boolean {
    const { lanes, concurrency } = this.#context;
    return lanes.some((lane) => lane.keyed > concurrency);
  }

  async #freeKeys(): Promise<void> {
    const { database, tables } = this.#context;
    let after = 0;
    let skimming = 0;
    while (!this.#stopped) {
      const startedAt = performance.now();
      const { free, last } = await database.pooled((db) => skimLines(db, tables, after));
      skimming += performance.now() - startedAt;
      const next = free === null ? last : await this.#reviewWhileFreeing(free - 1);
      if (next === null) break;
      after = next;
    }
    this.#nextSkimAt = performance.now() + Math.max(9 * skimming, SKIM_INTERVAL);
  }

  /** Gives the job to go on after, or null at the end of the marks. */
  async #reviewWhileFreeing(after: number): Promise<number | null> {
    const { found, last, freed } = await this.#review({ after });
    if (found < REVIEW_BATCH) return null;
    return freed.length > 0 && !this.#stopped ? this.#reviewWhileFreeing(last) : last;
  }

  async #review(where: Where): Promise<Reviewed> {
    const { database, tables } = this.#context;
    const reviewed = await database.pooled((db) => reviewKeys(db, tables, "line", where));
    if (reviewed.freed.length > 0) this.#hooks.onFreed(reviewed.freed);
    return reviewed;
  }
}
