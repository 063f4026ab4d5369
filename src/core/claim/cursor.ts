import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { decided, type Given, mapped } from "../../db/sql/built-once.js";
import { jsonb } from "../../db/sql/params.js";
import type { Heads } from "../hooks.js";
import type { Position } from "../types.js";
import { byClaimOrder } from "./claimed-row.js";
import { readyPriorities } from "./ready.js";

/** A cursor holds no more priorities than this. With more, claims start from the head. */
export const MAX_PRIORITIES = 32;

/**
 * Remembers where in the index the next claim can resume, for each priority.
 *
 * During a long-running transaction, such as pg_dump's, Postgres cannot remove the index entries of finished jobs,
 * and a claim that starts at the head of the index walks them all. Resuming steps over those entries, which keeps
 * a worker at its full rate where it would fall to a third.
 *
 * The price is that a job which commits late can appear behind the cursor. Every poll therefore reads from the
 * head, and a new cursor is made from what it finds.
 */
export class Cursor {
  readonly #positions = new Map<number, Position>();
  readonly #recent: Heads["recent"];

  private constructor(recent: Heads["recent"]) {
    this.#recent = recent;
  }

  /**
   * A cursor at the jobs that a poll has found. It keeps the priorities of `previous`, so that claims see their
   * next jobs at once.
   */
  static at({ positions, recent }: Heads, previous?: Cursor): Cursor | undefined {
    if (positions.length > MAX_PRIORITIES) return undefined;
    const cursor = new Cursor(recent);
    const known = [0, ...(previous?.positions ?? []).map(({ priority }) => priority)];
    for (const { priority } of positions) cursor.#moveToRecent(priority);
    for (const priority of known) {
      if (cursor.#positions.size < MAX_PRIORITIES) cursor.#moveToRecent(priority);
    }
    for (const head of positions) {
      if (head.at < recent()) cursor.#positions.set(head.priority, head);
    }
    return cursor;
  }

  /** Highest priority first. */
  get positions(): Position[] {
    return [...this.#positions.values()].sort(byClaimOrder);
  }

  /**
   * Moves past a claim. `last` is its last job if it got all that it asked for, and undefined if no due job was
   * left.
   */
  advance(last: Position | undefined): void {
    for (const priority of this.#positions.keys()) {
      if (!last || priority > last.priority) this.#moveToRecent(priority);
    }
    if (last)
      this.#positions.set(last.priority, { priority: last.priority, at: last.at, id: last.id });
  }

  #moveToRecent(priority: number): void {
    this.#positions.set(priority, { priority, at: this.#recent(), id: 0 });
  }
}

/** Where a claim starts to read, as rows of `priority`, `run_at` and `id`. */
export function startingPoints(
  jobs: PgTable,
  name: SQL,
  resume: Given<Position[] | undefined>,
): SQL {
  if (!decided(resume, Boolean)) return fromHeads(readyPriorities(jobs, name));
  return fromPositions(jsonb(mapped(resume as Given<Position[]>, asJson)));
}

export function fromHeads(priorities: SQL): SQL {
  return sql`
    select value as priority, '-infinity'::timestamptz as run_at, 0::bigint as id
    from (${priorities}) as priorities`;
}

export function fromPositions(positions: SQL): SQL {
  return sql`
    select priority, to_timestamp(at) as run_at, id
    from jsonb_to_recordset(${positions}) as resume(priority int, at float8, id bigint)`;
}

/** `run_at` can be infinite, which JSON has no number for. */
export function asJson(positions: Position[]): object[] {
  return positions.map(({ priority, at, id }) => ({ priority, at: String(at), id }));
}
