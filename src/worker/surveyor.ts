import { type Survey, survey } from "../core/survey.js";
import type { Review } from "../schema/types.js";
import { MAX_PRIORITIES } from "./backlog.js";
import type { Context } from "./context.js";
import { Loop } from "./loop.js";

/** A busy worker surveys this often, which bounds how long a job can be passed over. */
const BUSY_INTERVAL = 250;
/** After the last activity it looks at 5, 20, 80 ms…, for jobs that sent no notification. */
const FIRST_FOLLOW_UP = 5;
/** A survey that takes long is followed by a rest nine times as long, up to this. */
const MAX_REST = 750;
/** A job is due from the start of its transaction, so it can appear this far in the past. */
const COMMIT_SLACK = 250;

export interface SurveyorHooks {
  onDue(): void;
  onMarks(reviews: Review[]): void;
}

/** Polls: finds which names have due jobs, where they are, and when the next one falls due. */
export class Surveyor {
  readonly #context: Context;
  readonly #hooks: SurveyorHooks;
  readonly #loop: Loop;
  #surveyedAt = Number.NEGATIVE_INFINITY;
  #activeAt = Number.NEGATIVE_INFINITY;
  #nextJobAt = Number.POSITIVE_INFINITY;
  /** The database's clock less `performance.now()`. Only for hints; it decides nothing. */
  #clockOffset = Number.NEGATIVE_INFINITY;
  #took = 0;
  #triedAt = performance.now();
  #answered = true;

  constructor(context: Context, hooks: SurveyorHooks) {
    this.#context = context;
    this.#hooks = hooks;
    const onError = (error: unknown): void => {
      this.#triedAt = performance.now();
      this.#answered = false;
      context.reporter.error("look for jobs", error);
    };
    this.#loop = new Loop(() => this.#step(), onError);
  }

  /** True if dead entries have piled up at the head of the index, and positions are fresh. */
  get headIsCostly(): boolean {
    const fresh = performance.now() - this.#surveyedAt < 2 * MAX_REST;
    return fresh && this.#took > 1 + this.#context.lanes.length / 20;
  }

  /** A time by the database's clock, in seconds, before which new jobs rarely appear. */
  recent(): number {
    return (this.#clockOffset + performance.now() - COMMIT_SLACK) / 1_000;
  }

  start(): void {
    this.#activeAt = performance.now() - FIRST_FOLLOW_UP;
    this.#loop.wake();
  }

  sawActivity(): void {
    this.#activeAt = performance.now();
    this.#loop.wake(FIRST_FOLLOW_UP);
  }

  /** Has it look again in `ms`, when something is known to fall due. */
  expect(ms: number): void {
    this.#nextJobAt = Math.min(this.#nextJobAt, performance.now() + ms);
    this.#loop.wake(Math.min(ms, this.#context.pollInterval));
  }

  /** Milliseconds since its last try ended, and whether the database answered it. */
  get lastTry(): { ago: number; answered: boolean } {
    return { ago: performance.now() - this.#triedAt, answered: this.#answered };
  }

  stop(): Promise<void> {
    return this.#loop.stop();
  }

  async #step(): Promise<number> {
    if (this.#untilNext() <= 0) {
      const { database, tables, lanes } = this.#context;
      const names = lanes.map((lane) => lane.spec.name);
      const startedAt = performance.now();
      this.#apply(await database.pooled((db) => survey(db, tables, names, MAX_PRIORITIES + 1)));
      this.#surveyedAt = startedAt;
      this.#triedAt = performance.now();
      this.#answered = true;
    }
    return this.#untilNext();
  }

  #apply({ now, took, heads, marks }: Survey): void {
    this.#hooks.onMarks(marks);
    this.#took = took;
    this.#clockOffset = now * 1_000 - performance.now();
    this.#nextJobAt = Number.POSITIVE_INFINITY;
    const recent = this.recent();

    for (const { spec, backlog } of this.#context.lanes) {
      const own = heads.filter((head) => head.name === spec.name);
      if (backlog.scattered) backlog.take();
      for (const head of own) {
        backlog.add(head.due < recent ? head : { ...head, due: recent, id: 0 });
        if (head.due <= now) backlog.due = true;
        else this.#nextJobAt = Math.min(this.#nextJobAt, head.due * 1_000 - this.#clockOffset);
      }
      // The survey stopped short of the lower priorities, so only a claim can tell.
      if (own.length > MAX_PRIORITIES) backlog.due = true;
      if (backlog.due) this.#hooks.onDue();
    }
  }

  #untilNext(): number {
    const { pollInterval, lanes } = this.#context;
    const surveyedAt = this.#surveyedAt;
    const quietFor = surveyedAt - this.#activeAt;
    const backlogged = lanes.some(({ backlog }) => backlog.due || backlog.deep);
    // Positions matter only while they are in use.
    const busy = quietFor < 0 || (backlogged && this.headIsCostly);

    // With a backlog, claims follow one another and find what a follow-up would.
    const followUp = backlogged
      ? surveyedAt + Math.max(BUSY_INTERVAL, 3 * quietFor)
      : Math.max(this.#activeAt + FIRST_FOLLOW_UP, surveyedAt + 3 * quietFor);
    const poll = surveyedAt + (busy ? Math.min(BUSY_INTERVAL, pollInterval) : pollInterval);
    const rested = surveyedAt + this.#took + Math.min(9 * this.#took, MAX_REST);
    return Math.max(Math.min(followUp, poll, this.#nextJobAt), rested) - performance.now();
  }
}
