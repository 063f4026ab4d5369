import { ReviewBacklog, type Round } from "../../core/review/backlog.js";
import type { MarkRange } from "../../core/types.js";
import { sleep } from "../../db/deadline.js";
import type { Host, Service } from "../hooks.js";
import { Loop } from "../loop.js";

/**
 * Milliseconds before a review is repeated that found a row locked. Such a row is most often free again
 * at once.
 */
const FIRST_RETRY = 5;
const TRIES_IN_A_DRAIN = 5;

export interface ReviewerHooks {
  /** Marks are left in the table, which a poll should find again within this many milliseconds. */
  onPostponed(ms: number): void;
  onIdle(): void;
  /** True if the worker is claiming, or holds more jobs than slots, as with a backlog of quick ones. */
  isBusy(): boolean;
}

/**
 * Frees the waiting jobs that nothing holds back any more, whichever worker handles them: see
 * core/review/marks.ts.
 */
export class Reviewer implements Service {
  readonly drainStage = "between";

  readonly #host: Host;
  readonly #hooks: ReviewerHooks;
  readonly #reviews: ReviewBacklog;
  readonly #loop: Loop;
  #rounds = 0;
  #retryIn = FIRST_RETRY;

  constructor(host: Host, hooks: ReviewerHooks) {
    this.#host = host;
    this.#hooks = hooks;
    this.#reviews = new ReviewBacklog(host.tables, (toClaim) => host.actOn({ toClaim }));
    this.#loop = new Loop(() => this.#step(), this.#report);
  }

  get idle(): boolean {
    return this.#rounds === 0 && (this.#reviews.done || this.#loop.stopped);
  }

  /** Takes marks that this worker has just left. */
  add(ids: number[]): void {
    this.#reviews.add(ids);
    this.start();
  }

  /** Takes the marks that a poll found. */
  search(ranges: MarkRange[]): void {
    this.#reviews.search(ranges);
    this.start();
  }

  start(): void {
    if (!this.#reviews.done) this.#loop.wake(this.#reviews.nextRoundIn);
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async runOnce(): Promise<void> {
    for (let tries = 0; tries < TRIES_IN_A_DRAIN; tries++) {
      let postponed = false;
      await this.#reviews.searchAll(this.#host.database.pooled);
      while (!this.#reviews.done && !this.#loop.stopped)
        postponed = (await this.#round()).postponed || postponed;
      if (!postponed) return;
      await sleep(FIRST_RETRY);
    }
  }

  async #step(): Promise<number | undefined> {
    const { postponed } = await this.#round(this.#hooks.isBusy);
    if (postponed) this.#hooks.onPostponed(this.#retryIn);
    this.#retryIn = postponed ? Math.min(2 * this.#retryIn, this.#host.pollInterval) : FIRST_RETRY;
    return this.#reviews.nextRoundIn;
  }

  async #round(isBusy?: () => boolean): Promise<Round> {
    this.#rounds++;
    const { database } = this.#host;
    const round = await this.#reviews.round(
      (work) => database.pooled(database.prepared(work)),
      isBusy,
    );
    this.#rounds--;
    round.errors.forEach(this.#report);
    if (this.idle) this.#hooks.onIdle();
    return round;
  }

  readonly #report = (error: unknown): void =>
    this.#host.reporter.error("free waiting jobs", error);
}
