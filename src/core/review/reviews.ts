import { sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import { inHalves } from "../../db/halves.js";
import type { Handle, Query } from "../../db/handle.js";
import type { Review, TablesAndFeatures } from "../seams.js";
import type { Marked, MarkRange } from "../types.js";
import { findMarked, markRanges, REVIEW_BATCH } from "./marks.js";

/** The work that is left on one kind of mark. */
interface Todo {
  review: Review;
  /** Jobs that are known to have it. */
  ids: Set<number>;
  /** Where the table has yet to be searched for more, the next range last. */
  searches: MarkRange[];
  /** The highest id that those searches were known to reach. */
  last: number;
}

export interface Round {
  /** The names of the jobs that became pending. */
  toClaim: string[];
  /** True if some review made a job pending, or left a new mark. */
  fruitful: boolean;
  /** True if a locked row made it leave a mark for later. */
  postponed: boolean;
  /** What kept single jobs, or whole kinds of mark, from being reviewed. The rest went on. */
  errors: unknown[];
}

/** Works through marks in batches. The kinds take turns, so a pile of one holds up no other. */
export class ReviewBacklog {
  readonly #tables: TablesAndFeatures;
  readonly #todo = new Map<string, Todo>();

  constructor(tables: TablesAndFeatures) {
    this.#tables = tables;
    for (const feature of tables.features) {
      for (const [mark, review] of Object.entries(feature.reviews ?? {})) {
        this.#todo.set(mark, { review, ids: new Set(), searches: [], last: 0 });
      }
    }
  }

  get done(): boolean {
    return [...this.#todo.values()].every(({ ids, searches }) => ids.size + searches.length === 0);
  }

  add(marks: Marked[]): void {
    for (const { id, mark } of marks) this.#todo.get(mark)?.ids.add(id);
  }

  /** Has it search these ranges. During a search it adds only higher ids, which then go first. */
  search(ranges: MarkRange[]): void {
    for (const range of ranges) {
      const { mark, last } = range;
      const todo = this.#todo.get(mark) as Todo;
      const { searches } = todo;
      if (searches.length === 0) searches.push(range);
      else if (searches.length === 1 && last > todo.last)
        searches.push({ ...range, first: todo.last + 1 });
      else continue;
      todo.last = last;
    }
  }

  async searchAll(query: Query): Promise<void> {
    const ranges = sql`select ${markRanges(this.#tables)}::text as json`;
    this.search(await query((db) => executeJson<MarkRange[]>(db, ranges)));
  }

  /** Reviews one batch of each kind. A mark that it drops stays in the table, for the next search. */
  async round(query: Query): Promise<Round> {
    const round: Round = { toClaim: [], fruitful: false, postponed: false, errors: [] };
    const onError = (error: unknown): void => void round.errors.push(error);
    for (const todo of this.#todo.values()) {
      const reviewPart = async (ids: number[]): Promise<void> => {
        const { toClaim, marks, postponed } = await query((db) =>
          todo.review.run(db, this.#tables, ids),
        );
        this.add(marks);
        round.toClaim.push(...toClaim);
        round.fruitful ||= toClaim.length + marks.length > 0;
        round.postponed ||= postponed;
      };
      await this.#nextBatch(query, todo)
        .then((ids) => inHalves(ids, reviewPart, (_, error) => onError(error)))
        .catch(onError);
    }
    return round;
  }

  async #nextBatch(query: Query, todo: Todo): Promise<number[]> {
    const { ids, searches, review } = todo;
    const range = ids.size < REVIEW_BATCH ? searches.pop() : undefined;
    if (range) {
      const { newestFirst = false } = review;
      const found = await query((db) => findMarked(db, this.#tables, range, newestFirst));
      for (const id of found) ids.add(id);
      const reached = found.at(-1) as number;
      const rest = newestFirst ? { ...range, last: reached - 1 } : { ...range, first: reached + 1 };
      if (found.length === REVIEW_BATCH && rest.first <= rest.last) searches.push(rest);
    }
    const batch: number[] = [];
    for (const id of ids) if (batch.push(id) === REVIEW_BATCH) break;
    for (const id of batch) ids.delete(id);
    return batch;
  }
}

/** Reviews every mark that it can, and gives the errors that it met. */
export async function reviewAll(db: Handle, tables: TablesAndFeatures): Promise<unknown[]> {
  const reviews = new ReviewBacklog(tables);
  const query: Query = (work) => work(db);
  const errors: unknown[] = [];
  await reviews.searchAll(query);
  while (!reviews.done) errors.push(...(await reviews.round(query)).errors);
  return errors;
}
