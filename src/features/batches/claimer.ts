import type { Claimed, Claimer, Heads, Spec } from "../../core/seams.js";
import type { ClaimedRow, Terms } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { MAX_BATCH } from "../../worker/claiming/prefetch.js";
import type { Host } from "../../worker/seams.js";
import { Candidates, SEEN, type Seen } from "./candidates.js";
import { type Batching, type Group, group, MAX_BATCH_BYTES } from "./grouping.js";

/** With `by`, how many of the next jobs it looks through for those of one key. */
const WINDOW = { batches: 50, least: 1_000, most: 10_000 };
/** A look that finds no batch ready is followed by a rest this many times as long, up to 250 ms. */
const REST = 4;

/**
 * One claim takes no more batches that came back than this. Their own parts then come first in the next
 * claim, so a few jobs soon run alone, and show an outage before it has split the whole backlog.
 */
const MAX_PARTS = 8;

/** Claims whole batches through the name's own claimer. Its sizes count batches. */
export class BatchClaimer implements Claimer {
  readonly limited: boolean;

  readonly #inner: Claimer;
  readonly #host: Host;
  readonly #batching: Batching;
  readonly #candidates: Candidates;
  /** The jobs that the last claim chose in any of its looks, and did not get. */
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

  /** A job that stays first in line may only be waiting for its batch, unless a claim missed it. */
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
        ({ full, cameBack, waited }) => full || cameBack || waited >= patience,
      );
      // If there is more than it can look through, waiting fills no batch any further.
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
  for (const [batch, { ids, cameBack }] of chosen.entries()) {
    for (const id of ids) {
      const row = rows.get(id);
      if (!row) continue;
      row.batch = batch;
      row.cameBack = cameBack;
      sorted.push(row);
    }
  }
  return sorted;
}

/** The first few groups that one claim can take: `slots` of them, with `jobs` in all. */
function firstOf(groups: Group[], slots: number, jobs: number): Group[] {
  let [count, bytes, parts] = [0, 0, 0];
  const tooMuch = groups.findIndex((batch, place) => {
    count += batch.ids.length;
    bytes += batch.bytes;
    if (batch.cameBack && ++parts > MAX_PARTS) return true;
    return place === slots || (place > 0 && (count > jobs || bytes > MAX_BATCH_BYTES));
  });
  return tooMuch < 0 ? groups : groups.slice(0, tooMuch);
}

/** The sizes of the chosen jobs are known, so none has to be left behind for its size. */
function uncapped(terms: Terms): Terms {
  return { ...terms, ...(terms.worker && { worker: { ...terms.worker, payloadCap: undefined } }) };
}
