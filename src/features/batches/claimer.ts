import type { Claimed, Claimer, Heads, Spec } from "../../core/hooks.js";
import type { ClaimedRow, Terms } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { MAX_BATCH } from "../../worker/claiming/prefetch.js";
import type { Host } from "../../worker/hooks.js";
import { Candidates, SEEN, type Seen } from "./candidates.js";
import { type Batching, type Group, group, MAX_BATCH_BYTES } from "./grouping.js";

/** With `by`, how many of the next jobs a claim looks through for those that have the same key. */
const WINDOW = { batches: 50, least: 1_000, most: 10_000 };
/** If no batch can go yet, the claimer rests this many times as long as it took to find that out, up to 250 ms. */
const REST = 4;

/**
 * One claim takes at most this many batches of jobs that have run before. If those fail again, their parts
 * come first in the next claim. So a few jobs soon run alone, and reveal an outage before the whole backlog
 * has been split.
 */
const MAX_PARTS = 8;

/** Claims whole batches, through the name's ordinary claimer. The sizes that it is asked for count batches, and not jobs. */
export class BatchClaimer implements Claimer {
  readonly limited: boolean;

  readonly #inner: Claimer;
  readonly #host: Host;
  readonly #batching: Batching;
  readonly #candidates: Candidates;
  /** The jobs that the last claim chose, in any of its tries, and did not get. */
  #missed: number[] = [];

  constructor(inner: Claimer, host: Host, spec: Spec, batching: Batching) {
    this.#inner = inner;
    this.#host = host;
    this.#candidates = new Candidates(spec, batching);
    this.#batching = batching;
    this.limited = inner.limited;
  }

  resumeAt(heads: Heads | undefined): void {
    this.#inner.resumeAt(heads);
  }

  /** A job that stays at the head of the queue may only be waiting for its batch to fill. It is contested only if a claim missed it. */
  claimContested(db: Handle, id: number, slots: number, terms: Terms): Promise<Claimed> {
    if (!this.#missed.includes(id)) return this.claim(db, slots, terms);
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
    const asked: number[][] = [];
    let opensIn: number | undefined;

    const choose = async (due: Seen[], now: number): Promise<number[]> => {
      const candidates = await this.#candidates.of(db, due, now);
      const groups = group(candidates, size);
      const patience = this.#host.isDraining() ? 0 : wait;
      const ready = groups.filter(
        ({ full, ranBefore, waited }) => full || ranBefore || waited >= patience,
      );
      // If more jobs are due than a claim can look through, waiting would fill no batch any further.
      const crowded = due.length === window || candidates.length < due.length;
      chosen = firstOf(crowded && ready.length === 0 ? groups.slice(0, 1) : ready, slots, most);
      const longest = groups.reduce((longest, { waited }) => Math.max(longest, waited), 0);
      opensIn = chosen.length === 0 && groups.length > 0 ? patience - longest : undefined;
      const ids = chosen.flatMap(({ ids }) => ids);
      asked.push(ids);
      return ids;
    };

    const claimed = await this.#inner.claim(db, window, uncapped(terms), { columns: SEEN, choose });
    const got = new Map<number, ClaimedRow>();
    for (const row of claimed.rows) got.set(row.id, row);
    this.#missed = asked.flatMap((ids) => ids.filter((id) => !got.has(id)));
    return {
      ...claimed,
      rows: inBatches(got, chosen),
      opensIn: opensIn ?? claimed.opensIn,
      rest: opensIn ? Math.min(REST * (performance.now() - startedAt), opensIn, 250) : claimed.rest,
      nearLimit: this.limited,
    };
  }
}

function inBatches(rows: Map<number, ClaimedRow>, chosen: Group[]): ClaimedRow[] {
  const sorted: ClaimedRow[] = [];
  for (const [batch, { ids, ranBefore }] of chosen.entries()) {
    for (const id of ids) {
      const row = rows.get(id);
      if (!row) continue;
      row.batch = batch;
      row.ranBefore = ranBefore;
      sorted.push(row);
    }
  }
  return sorted;
}

/** The first groups that fit into one claim: at most `slots` of them, with at most `jobs` jobs in all. */
function firstOf(groups: Group[], slots: number, jobs: number): Group[] {
  let [count, bytes, parts] = [0, 0, 0];
  const tooMuch = groups.findIndex((batch, place) => {
    count += batch.ids.length;
    bytes += batch.bytes;
    if (batch.ranBefore && ++parts > MAX_PARTS) return true;
    return place === slots || (place > 0 && (count > jobs || bytes > MAX_BATCH_BYTES));
  });
  return tooMuch < 0 ? groups : groups.slice(0, tooMuch);
}

/** Lifts the cap on a payload's size. The sizes of the chosen jobs are known, and already bound the claim. */
function uncapped(terms: Terms): Terms {
  return { ...terms, ...(terms.worker && { worker: { ...terms.worker, payloadCap: undefined } }) };
}
