// Works through marks in batches, and takes each batch through the three steps that marks.ts describes. A mark
// that a round drops, because of an error or a locked row, stays in the table, and a later poll finds it again.

import { sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import { inHalves } from "../../db/halves.js";
import type { Handle, Query } from "../../db/handle.js";
import type { TablesAndFeatures } from "../hooks.js";
import type { MarkRange } from "../types.js";
import { clearMarks, type MarkedRow, markRanges, readMarked, reviewsOf } from "./marked-rows.js";
import { REVIEW_BATCH } from "./marks.js";

/**
 * Most marks in a pile are on jobs that have to wait anyway, and clearing one costs as much as a claim. So in a busy
 * worker, a search whose batch led to nothing rests this many times as long as the batch took, up to `MAX_REST` ms.
 */
const REST = 9;
const MAX_REST = 250;

export interface Round {
  /** True if a locked row made the round leave a mark for later. */
  postponed: boolean;
  /** What kept some jobs from being reviewed. The others went on. */
  errors: unknown[];
}

/** The search for the marks that have one text. */
interface Search {
  /** The ranges of ids that are still to be read. The next one is last. */
  ranges: MarkRange[];
  /** The highest id that those ranges were known to reach. */
  last: number;
  /** By `performance.now()`. */
  restsUntil: number;
}

export class ReviewBacklog {
  readonly #tables: TablesAndFeatures;
  readonly #onPending: (names: string[]) => void;
  /** The jobs that are known to have a mark, mostly because this process has just left it. */
  readonly #known = new Set<number>();
  readonly #searches = new Map<string, Search>();

  /** `onPending` gets the names of the jobs that reviews free, as soon as those can be claimed. */
  constructor(tables: TablesAndFeatures, onPending: (names: string[]) => void) {
    this.#tables = tables;
    this.#onPending = onPending;
  }

  get done(): boolean {
    return this.#known.size + this.#searches.size === 0;
  }

  /** The milliseconds until a busy worker should start the next round, or undefined if there is nothing to do. */
  get nextRoundIn(): number | undefined {
    if (this.done) return undefined;
    const times = [...this.#searches.values()].map(({ restsUntil }) => restsUntil);
    return this.#known.size > 0 ? 0 : Math.max(Math.min(...times) - performance.now(), 0);
  }

  add(ids: number[]): void {
    for (const id of ids) this.#known.add(id);
  }

  /** Has the backlog search these ranges. If a search is under way, jobs that came since it began go first. */
  search(found: MarkRange[]): void {
    for (const range of found) {
      const search = this.#searches.get(range.mark);
      if (!search)
        this.#searches.set(range.mark, { ranges: [range], last: range.last, restsUntil: 0 });
      else if (search.ranges.length <= 1 && range.last > search.last) {
        search.ranges.push({ ...range, first: search.last + 1 });
        search.last = range.last;
      }
    }
  }

  async searchAll(query: Query): Promise<void> {
    const ranges = sql`select ${markRanges(this.#tables)}::text as json`;
    this.search(await query((db) => executeJson<MarkRange[]>(db, ranges)));
  }

  /** Reviews one batch of the known jobs and one of each search, so that no pile of marks holds up another. */
  async round(query: Query, isBusy: () => boolean = () => false): Promise<Round> {
    const round: Round = { postponed: false, errors: [] };
    const reviewBatch = (reading: Promise<MarkedRow[]>): Promise<boolean | undefined> =>
      reading
        .then((rows) => this.#review(query, rows, round))
        .catch((error) => void round.errors.push(error));

    if (this.#known.size > 0) await reviewBatch(this.#readKnown(query));
    for (const [mark, search] of [...this.#searches]) {
      const startedAt = performance.now();
      if (startedAt < search.restsUntil && isBusy()) continue;
      const isFruitful = await reviewBatch(this.#readNext(query, search));
      const rest = isFruitful || !isBusy() ? 0 : REST * (performance.now() - startedAt);
      search.restsUntil = performance.now() + Math.min(rest, MAX_REST);
      if (search.ranges.length === 0) this.#searches.delete(mark);
    }
    return round;
  }

  #readKnown(query: Query): Promise<MarkedRow[]> {
    const ids: number[] = [];
    for (const id of this.#known) if (ids.push(id) === REVIEW_BATCH) break;
    for (const id of ids) this.#known.delete(id);
    return query((db) => readMarked(db, this.#tables, ids));
  }

  async #readNext(query: Query, { ranges }: Search): Promise<MarkedRow[]> {
    const range = ranges.pop();
    if (!range) return [];
    const rows = await query((db) => readMarked(db, this.#tables, range));
    const first = (rows.at(-1)?.id ?? range.last) + 1;
    if (rows.length === REVIEW_BATCH && first <= range.last) ranges.push({ ...range, first });
    return rows;
  }

  /** Gives true if some job became pending, or is to be reviewed next. */
  async #review(query: Query, rows: MarkedRow[], round: Round): Promise<boolean> {
    const tables = this.#tables;
    let isFruitful = false;
    const keepsMark = new Set<number>();
    const leave = (id: number, error: unknown): void => {
      keepsMark.add(id);
      round.errors.push(error);
    };
    const reviewNext = (ids: number[]): void => {
      this.add(ids);
      isFruitful ||= ids.length > 0;
    };

    for (const [place, review] of reviewsOf(tables).entries()) {
      const theirs = rows.filter(({ concerns }) => concerns[place]).map(({ id }) => id);
      const lookAt = async (ids: number[]): Promise<void> => {
        const { toClaim, toReview, postponed } = await query((db) => review.run(db, tables, ids));
        this.#onPending(toClaim);
        reviewNext(toReview);
        for (const id of [...toReview, ...postponed]) keepsMark.add(id);
        isFruitful ||= toClaim.length > 0;
        round.postponed ||= postponed.length > 0;
      };
      // An error in one feature's statement must not keep the other features from their jobs.
      await inHalves(theirs, lookAt, leave).catch((error) => {
        for (const id of theirs) keepsMark.add(id);
        round.errors.push(error);
      });
    }

    const clear = async (part: MarkedRow[]): Promise<void> => {
      const { changed, postponed } = await query((db) => clearMarks(db, tables, part));
      reviewNext(changed);
      round.postponed ||= postponed;
    };
    const dealtWith = rows.filter(({ id }) => !keepsMark.has(id));
    await inHalves(dealtWith, clear, ({ id }, error) => leave(id, error));
    return isFruitful;
  }
}

/** Reviews every mark that it can, and gives the errors that it met. */
export async function reviewAll(db: Handle, tables: TablesAndFeatures): Promise<unknown[]> {
  const backlog = new ReviewBacklog(tables, () => {});
  const query: Query = (work) => work(db);
  const errors: unknown[] = [];
  await backlog.searchAll(query);
  while (!backlog.done) errors.push(...(await backlog.round(query)).errors);
  return errors;
}
