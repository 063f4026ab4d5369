// The time that `drain({ for })` has, as in a serverless function. This file only decides.
//
// Work that is cut off at the end has to be done again, and may have cost money. So a job or a step starts
// only if what is left is longer than such work has taken before. Work that starts early always does,
// whatever it has taken before: if it is cut off, no later drain would have had more time for it.
import type { Spec } from "../../core/hooks.js";
import { eachHas } from "../../each-has.js";

/** Any work starts in the first quarter of the window, and none in the last tenth. */
const EARLY = 0.25;
const LATE = 0.1;
/** Work may take this much longer than it has before. */
const MARGIN = 1.25;
/**
 * The part of the window, and the most milliseconds, that are kept for releasing the jobs that still
 * run.
 */
const FOR_ENDING = { part: 0.05, most: 1_000 };

/**
 * For each name, how many milliseconds its recent runs in this process have taken. Runs with steps are
 * not counted.
 */
const lately = eachHas((_spec: Spec) => ({ took: 0 }));

export class Window {
  /** In milliseconds, as it was given. */
  length = Number.POSITIVE_INFINITY;

  #openedAt = 0;
  /** The names for which the time has run out. */
  readonly #closed = new Set<Spec>();

  get isLimited(): boolean {
    return this.length < Number.POSITIVE_INFINITY;
  }

  /** Milliseconds until running work is cut off. */
  get left(): number {
    const ending = Math.min(FOR_ENDING.part * this.length, FOR_ENDING.most);
    return this.#openedAt + this.length - ending - performance.now();
  }

  /** Milliseconds until nothing starts any more. */
  get leftToStart(): number {
    return this.left - LATE * this.length;
  }

  /** Limits the window. If drains overlap, the one that has to end first counts. */
  limit(length: number): void {
    const now = performance.now();
    if (now + length >= this.#openedAt + this.length) return;
    this.#openedAt = now;
    this.length = length;
  }

  /** `time` is from `performance.now()`. */
  isEarly(time: number): boolean {
    return time - this.#openedAt < EARLY * this.length;
  }

  /** True if work that has taken this many milliseconds before is likely to end in time. */
  fits(took: number): boolean {
    return !this.isLimited || (this.leftToStart > 0 && this.left > MARGIN * took);
  }

  /** True if a job of this name may start now. */
  admits(spec: Spec): boolean {
    if (!this.isLimited) return true;
    return (
      !this.#closed.has(spec) && (this.isEarly(performance.now()) || this.fits(lately(spec).took))
    );
  }

  /**
   * Starts no more jobs of this name, so that a job which was released for lack of time is not claimed
   * again.
   */
  close(spec: Spec): void {
    this.#closed.add(spec);
  }

  /** One slow run counts in full at once, and fades over the next ones. */
  noteWork(spec: Spec, took: number): void {
    const seen = lately(spec);
    seen.took = Math.max(took, 0.9 * seen.took);
  }
}
