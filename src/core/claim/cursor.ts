import { type SQL, sql } from "drizzle-orm";
import type { PgTable } from "drizzle-orm/pg-core";
import { decided, type Given, mapped } from "../../db/sql/built-once.js";
import { jsonb } from "../../db/sql/params.js";
import type { Heads } from "../seams.js";
import type { Position } from "../types.js";
import { byClaimOrder } from "./claimed-row.js";
import { readyPriorities } from "./ready.js";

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
      if (head.at < recent()) cursor.#positions.set(head.priority, head);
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
