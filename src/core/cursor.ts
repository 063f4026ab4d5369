import { byClaimOrder } from "./claimed-row.js";
import type { Heads } from "./seams.js";
import type { Position } from "./types.js";

/** A cursor holds no more priorities than this. With more, claims start from the head. */
export const MAX_PRIORITIES = 32;

/**
 * Where the next claim can resume, for each priority.
 *
 * While any transaction keeps an old snapshot, as pg_dump does, Postgres cannot remove the index
 * entries of finished jobs, and a claim from the head of the index walks them all. Resuming steps
 * over them, which keeps a drain at its full rate where it would fall to a third.
 *
 * The price is that a job which commits late can appear behind the cursor. Every poll therefore
 * reads from the head, and its findings make a new cursor.
 */
export class Cursor {
  readonly #positions = new Map<number, Position>();
  readonly #recent: Heads["recent"];

  private constructor(recent: Heads["recent"]) {
    this.#recent = recent;
  }

  /** It keeps the priorities that `previous` knew, so that their next jobs are seen at once. */
  static at({ positions, recent }: Heads, previous?: Cursor): Cursor | undefined {
    if (positions.length > MAX_PRIORITIES) return undefined;
    const cursor = new Cursor(recent);
    const known = [0, ...(previous?.positions ?? []).map(({ priority }) => priority)];
    for (const { priority } of positions) cursor.#moveToRecent(priority);
    for (const priority of known) {
      if (cursor.#positions.size < MAX_PRIORITIES) cursor.#moveToRecent(priority);
    }
    for (const head of positions) {
      if (head.due < recent()) cursor.#positions.set(head.priority, head);
    }
    return cursor;
  }

  /** Highest priority first. */
  get positions(): Position[] {
    return [...this.#positions.values()].sort(byClaimOrder);
  }

  /** `last` is the last job of a claim that got all it asked for. Without it, no job was left. */
  advance(last: Position | undefined): void {
    for (const priority of this.#positions.keys()) {
      if (!last || priority > last.priority) this.#moveToRecent(priority);
    }
    if (last)
      this.#positions.set(last.priority, { priority: last.priority, due: last.due, id: last.id });
  }

  #moveToRecent(priority: number): void {
    this.#positions.set(priority, { priority, due: this.#recent(), id: 0 });
  }
}
