import { inClaimOrder, type Position } from "../core/claim.js";

/** A name with more priorities than this is always claimed from the head. */
export const MAX_PRIORITIES = 8;

/**
 * What a worker knows of one name's pending jobs: whether a claim is worth making, and where in
 * the index it can resume.
 *
 * While any old snapshot is open, Postgres keeps the index entries of jobs that are long done,
 * and a claim from the head walks them all. Resuming steps over them. A position that is too
 * far on loses nothing: the next survey finds the job behind it and moves the position back.
 */
export class Backlog {
  due = true;
  /** True if the last claim got all that it asked for. */
  deep = false;
  readonly #positions = new Map<number, Position>();

  get scattered(): boolean {
    return this.#positions.size > MAX_PRIORITIES;
  }

  /** Notes that there may be a job at this position. */
  add(position: Position): void {
    const known = this.#positions.get(position.priority);
    if (known ? inClaimOrder(position, known) < 0 : !this.scattered) {
      const { priority, due, id } = position;
      this.#positions.set(priority, { priority, due, id });
    }
  }

  /** Takes the positions out, highest priority first, so that `add` can go on during a claim. */
  take(): Position[] {
    const positions = [...this.#positions.values()].sort(inClaimOrder);
    this.#positions.clear();
    return positions;
  }

  /**
   * Puts positions back after a claim. `last` is the last job of a claim that got all it asked
   * for. A priority that ran dry resumes at `recent`, a time shortly before the claim.
   */
  advance(
    taken: Position[],
    claimed: Position[],
    last: Position | undefined,
    recent: number,
  ): void {
    const priorities = new Set([...taken, ...claimed].map(({ priority }) => priority));
    for (const priority of priorities) {
      if (!last || priority > last.priority) this.add({ priority, due: recent, id: 0 });
    }
    this.deep = last !== undefined;
    if (!last) return;
    this.add(last);
    for (const position of taken) if (position.priority < last.priority) this.add(position);
    this.due = true;
  }
}
