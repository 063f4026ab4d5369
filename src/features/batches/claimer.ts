import type { Claimed, Claimer, Heads, Spec } from "../../core/seams.js";
import type { ClaimedRow, Position, Terms } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { MAX_BATCH } from "../../worker/prefetch.js";
import type { Host } from "../../worker/seams.js";
import {
  type Batching,
  type Candidate,
  type Group,
  group,
  MAX_BATCH_BYTES,
  type Traits,
} from "./grouping.js";
import { readLimits, readTraits } from "./traits.js";

/** With `by`, how many of the next jobs it looks through for those of one key. */
const WINDOW = { batches: 50, least: 1_000, most: 10_000 };
/** A look that finds no batch ready is followed by a rest this many times as long, up to 250 ms. */
const REST = 4;

/** Claims whole batches through the name's own claimer. Its sizes count batches. */
export class BatchClaimer implements Claimer {
  readonly limited: boolean;

  readonly #inner: Claimer;
  readonly #host: Host;
  readonly #spec: Spec;
  readonly #batching: Batching;
  /** Of the jobs that the last look saw and left, so that each payload is read for this only once. */
  #traits = new Map<number, Traits & Pick<Position, "due">>();
  /** The jobs that the last claim chose, and did not get. */
  #missed = new Set<number>();

  constructor(inner: Claimer, host: Host, spec: Spec, batching: Batching) {
    this.#inner = inner;
    this.#host = host;
    this.#spec = spec;
    this.#batching = batching;
    this.limited = inner.limited;
  }

  resumeAt(heads: Heads | undefined): void {
    this.#inner.resumeAt(heads);
  }

  /** A job that is first in line may only be waiting for its batch. */
  claimContested(db: Handle, id: number, slots: number, terms: Terms): Promise<Claimed> {
    if (!this.#missed.has(id)) return this.claim(db, slots, terms);
    return this.#inner.claimContested(db, id, 1, uncapped(terms));
  }

  async claim(db: Handle, slots: number, terms: Terms): Promise<Claimed> {
    const { size, wait, keyOf } = this.#batching;
    const startedAt = performance.now();
    const most = Math.min(slots * size, Math.max(size, MAX_BATCH));
    const window = keyOf
      ? Math.min(Math.max(WINDOW.batches * size, WINDOW.least), WINDOW.most)
      : most;
    let chosen: Group[] = [];
    let opensIn: number | undefined;

    const choose = async (due: Position[], now: number): Promise<number[]> => {
      const remembered = this.#keepUnchanged(due);
      const candidates = await this.#candidates(db, due, now);
      const groups = group(candidates, size);
      const patience = this.#host.isDraining() ? 0 : wait;
      const ready = groups.filter(
        ({ full, cameBack, waited }) => full || cameBack || waited >= patience,
      );
      // If there is more than it can look through, waiting fills no batch any further.
      const crowded = due.length === window || candidates.length < due.length;
      chosen = firstOf(crowded && ready.length === 0 ? groups.slice(0, 1) : ready, slots, most);
      const longest = groups.reduce((longest, { waited }) => Math.max(longest, waited), 0);
      opensIn = chosen.length === 0 && groups.length > 0 ? patience - longest : undefined;
      const ids = chosen.flatMap(({ ids }) => ids);
      const unsure = ids.filter((id) => remembered.has(id));
      if (await this.#limitsChanged(db, unsure)) return choose(due, now);
      for (const id of ids) this.#missed.add(id);
      return ids;
    };

    this.#missed.clear();
    const claimed = await this.#inner.claim(db, window, uncapped(terms), choose);
    return {
      ...claimed,
      rows: this.#inBatches(claimed.rows, chosen),
      opensIn: opensIn ?? claimed.opensIn,
      rest: opensIn && Math.min(REST * (performance.now() - startedAt), opensIn, 250),
      nearLimit: this.limited,
    };
  }

  /** Forgets the jobs that have left, or that a debounce has put off and given a new payload. */
  #keepUnchanged(due: Position[]): Set<number> {
    const same = due.filter((job) => this.#traits.get(job.id)?.due === job.due);
    const ids = new Set(same.map(({ id }) => id));
    for (const id of this.#traits.keys()) if (!ids.has(id)) this.#traits.delete(id);
    return ids;
  }

  /** If one has changed, so may those of all the jobs that it remembers, and it forgets them. */
  async #limitsChanged(db: Handle, ids: number[]): Promise<boolean> {
    const current = ids.length > 0 ? await readLimits(db, this.#spec, ids) : [];
    const changed = current.some(({ id, limit }) => this.#traits.get(id)?.limit !== limit);
    if (changed) this.#traits.clear();
    return changed;
  }

  /** The due jobs in their order, up to the first whose traits are too much to read now. */
  async #candidates(db: Handle, due: Position[], now: number): Promise<Candidate[]> {
    const known = new Map<number, Traits>(this.#traits);
    let unknown = due.filter(({ id }) => !known.has(id)).map(({ id }) => id);
    for (let bytes = 0; unknown.length > 0 && bytes < 2 * MAX_BATCH_BYTES; ) {
      const read = await readTraits(db, this.#spec, this.#batching, unknown.slice(0, MAX_BATCH));
      for (const [id, traits] of read) {
        known.set(id, traits);
        bytes += traits.bytes;
      }
      // Any before the last that it read have been deleted.
      unknown = unknown.slice(unknown.findLastIndex((id) => read.has(id)) + 1 || MAX_BATCH);
    }

    this.#traits = new Map();
    const candidates: Candidate[] = [];
    for (const { id, due: dueAt } of due) {
      if (id === unknown[0]) break;
      const traits = known.get(id);
      if (!traits) continue;
      const { key, limit, bytes } = traits;
      this.#traits.set(id, { key, limit, bytes, due: dueAt });
      candidates.push({ id, key, limit, bytes, waited: 1_000 * (now - Number(dueAt)) });
    }
    return candidates;
  }

  #inBatches(rows: ClaimedRow[], chosen: Group[]): ClaimedRow[] {
    const byId = new Map(rows.map((row) => [row.id, row]));
    const sorted: ClaimedRow[] = [];
    for (const [batch, { ids }] of chosen.entries()) {
      for (const id of ids) {
        const row = byId.get(id);
        this.#traits.delete(id);
        if (!row) continue;
        this.#missed.delete(id);
        sorted.push(Object.assign(row, { batch }));
      }
    }
    return sorted;
  }
}

/** The first few groups that one claim can take: `slots` of them, with `jobs` in all. */
function firstOf(groups: Group[], slots: number, jobs: number): Group[] {
  let [count, bytes] = [0, 0];
  const tooMuch = groups.findIndex((batch, place) => {
    count += batch.ids.length;
    bytes += batch.bytes;
    return place === slots || (place > 0 && (count > jobs || bytes > MAX_BATCH_BYTES));
  });
  return tooMuch < 0 ? groups : groups.slice(0, tooMuch);
}

/** The sizes of the chosen jobs are known, so none has to be left behind for its size. */
function uncapped(terms: Terms): Terms {
  return { ...terms, ...(terms.worker && { worker: { ...terms.worker, payloadCap: undefined } }) };
}
