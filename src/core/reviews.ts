import { sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import { inHalves } from "../db/halves.js";
import type { Handle, Query } from "../db/handle.js";
import type { Mark } from "../schema/types.js";
import { findMarked, firstMarks, REVIEW_BATCH } from "./marks.js";
import type { Review, Store } from "./seams.js";
import type { Marked } from "./types.js";

/** The work that is left on one kind of mark. */
interface Todo {
  review: Review;
  /** Jobs that are known to have it. */
  ids: Set<number>;
  /** The id from which the table has yet to be searched for more. */
  searchFrom: number | undefined;
}

export interface Round {
  /** The names of the jobs that became pending. */
  due: string[];
  /** True if a locked row made it leave a mark for later. */
  postponed: boolean;
  /** What kept single jobs, or whole kinds of mark, from being reviewed. The rest went on. */
  errors: unknown[];
}

/** Works through marks in batches. The kinds take turns, so a pile of one holds up no other. */
export class Reviews {
  readonly #tables: Store;
  readonly #todo = new Map<string, Todo>();

  constructor(tables: Store) {
    this.#tables = tables;
    for (const feature of tables.features) {
      for (const [mark, review] of Object.entries(feature.reviews ?? {})) {
        this.#todo.set(mark, { review, ids: new Set(), searchFrom: undefined });
      }
    }
  }

  get done(): boolean {
    const isDone = ({ ids, searchFrom }: Todo): boolean =>
      ids.size === 0 && searchFrom === undefined;
    return [...this.#todo.values()].every(isDone);
  }

  add(marks: Marked[]): void {
    for (const { id, mark } of marks) this.#todo.get(mark)?.ids.add(id);
  }

  /** Has it search the table from each of these jobs on, unless such a search is under way. */
  search(first: Marked[]): void {
    for (const { id, mark } of first) {
      const todo = this.#todo.get(mark);
      if (todo) todo.searchFrom ??= id;
    }
  }

  async searchAll(query: Query): Promise<void> {
    const first = sql`select ${firstMarks(this.#tables)}::text as json`;
    this.search(await query((db) => executeJson<Marked[]>(db, first)));
  }

  /** Reviews one batch of each kind. A mark that it drops stays in the table, for the next search. */
  async round(query: Query): Promise<Round> {
    const round: Round = { due: [], postponed: false, errors: [] };
    const onError = (error: unknown): void => void round.errors.push(error);
    for (const [mark, todo] of this.#todo) {
      const reviewPart = async (ids: number[]): Promise<void> => {
        const { due, marks, postponed } = await query((db) => todo.review(db, this.#tables, ids));
        this.add(marks);
        round.due.push(...due);
        round.postponed ||= postponed;
      };
      await this.#nextBatch(query, mark as Mark, todo)
        .then((ids) => inHalves(ids, reviewPart, (_, error) => onError(error)))
        .catch(onError);
    }
    return round;
  }

  async #nextBatch(query: Query, mark: Mark, todo: Todo): Promise<number[]> {
    const { ids, searchFrom } = todo;
    if (searchFrom !== undefined && ids.size < REVIEW_BATCH) {
      todo.searchFrom = undefined;
      const found = await query((db) => findMarked(db, this.#tables, { mark, id: searchFrom }));
      for (const id of found) ids.add(id);
      if (found.length === REVIEW_BATCH) todo.searchFrom = (found.at(-1) as number) + 1;
    }
    const batch: number[] = [];
    for (const id of ids) if (batch.push(id) === REVIEW_BATCH) break;
    for (const id of batch) ids.delete(id);
    return batch;
  }
}

/** Reviews every mark that it can, and gives the errors that it met. */
export async function reviewAll(db: Handle, tables: Store): Promise<unknown[]> {
  const reviews = new Reviews(tables);
  const query: Query = (work) => work(db);
  const errors: unknown[] = [];
  await reviews.searchAll(query);
  while (!reviews.done) errors.push(...(await reviews.round(query)).errors);
  return errors;
}
