import { Cursor } from "../../core/cursor.js";
import type { Claimed, Claimer, Heads, Spec } from "../../core/seams.js";
import type { Terms } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { readKeyHeads } from "./candidates.js";
import { claimChosen } from "./claim.js";
import { assignLimitKeys } from "./keys.js";
import type { Limits } from "./options.js";
import { deal, measure } from "./room.js";
import { type LimitState, type Running, readUsage } from "./usage.js";

/** With more keys than this, each has few dead index entries of its own, and none gets a cursor. */
const MAX_CURSORS = 1_000;
/** How many jobs of each key the first claim asks for, before it knows how many keys there are. */
const FIRST_GUESS = 20;

/** Claims a name's jobs as far as its limits allow, taking its keys in turn. */
export class LimitedClaimer implements Claimer {
  readonly limited = true;

  readonly #spec: Spec;
  readonly #limits: Limits;
  #keysLastTime: number | undefined;
  // What saves a claim from walking the entries that an old snapshot keeps. Each poll resets it.
  #running: Running | undefined;
  #heads: Heads | undefined;
  #cursors: Map<string, Cursor> | undefined;

  constructor(spec: Spec, limits: Limits) {
    this.#spec = spec;
    this.#limits = limits;
  }

  resumeAt(heads: Heads | undefined): void {
    this.#running = undefined;
    this.#heads = heads;
    this.#cursors = undefined;
  }

  async claim(db: Handle, size: number, terms: Terms): Promise<Claimed> {
    // An app's own loop may be all there is to give keys to jobs that SQL has added.
    const alone = !terms.worker && this.#limits.perKey && this.#keysLastTime === undefined;
    if (alone) await assignLimitKeys(db, this.#spec, "first");
    const claimed = await this.#try(db, size, terms, {});
    return claimed.allLocked ? this.#try(db, size, terms, { unlockedOnly: true }) : claimed;
  }

  async claimContested(db: Handle, id: number, size: number, terms: Terms): Promise<Claimed> {
    return { ...(await this.#try(db, size, terms, { contested: id })), more: true };
  }

  async #try(
    db: Handle,
    size: number,
    terms: Terms,
    { unlockedOnly = false, contested }: { unlockedOnly?: boolean; contested?: number },
  ): Promise<Claimed & { allLocked?: boolean }> {
    const { whole, perKey } = this.#limits;
    const cursors = await this.#currentCursors(db);
    const read = (): Promise<LimitState> => this.#read(db, size, terms, unlockedOnly, cursors);
    let state = await read();
    const keyed = state.unkeyed && (await assignLimitKeys(db, this.#spec, "empty"));
    if (keyed) state = await read();
    if (state.paused) return { rows: [], more: false };

    const { now } = state;
    const { room, starts, opensAt } = measure(whole, state, now);
    const keys = state.keys.map((used) => ({
      ...used,
      ...(perKey ? measure(perKey, used, now) : { room, starts }),
    }));
    const sizes = deal(
      keys.map(({ due, room }) => Math.min(due.length, room)),
      Math.min(size, room),
    );
    const served = keys
      .map((key, place) => ({ ...key, due: key.due.slice(0, sizes[place]) }))
      .filter(({ due }) => due.length > 0);
    if (served.length === 0) {
      const at = opensAt ?? state.opensAt;
      return { rows: [], more: keyed, opensIn: at === null ? undefined : at - now };
    }

    const chosen = served.flatMap(({ due }) => due.map(({ id }) => id));
    // It waits for one job at most, since waiting while it holds others could deadlock the app.
    const waits = contested !== undefined && chosen.includes(contested);
    const ids = waits ? [contested] : chosen;
    const choice = { ids, starts, keys: served, lastKey: served.at(-1)?.key ?? "" };
    const rows = await claimChosen(db, this.#spec, state, choice, terms, waits ? "wait" : "skip");
    if (!rows) return { rows: [], more: true, contended: true };

    // No other claim came in between, so any job that starts from now on is claimed after this read.
    this.#running = state.runningNow;
    for (const { key, due } of waits ? [] : served) cursors?.get(key)?.advance(due.at(-1));
    return { rows, more: rows.length > 0, allLocked: rows.length === 0 };
  }

  async #read(
    db: Handle,
    size: number,
    terms: Terms,
    unlockedOnly: boolean,
    cursors: Map<string, Cursor> | undefined,
  ): Promise<LimitState> {
    const { whole, perKey } = this.#limits;
    const keys = Math.min(size, whole.concurrency);
    const fairShare = this.#keysLastTime ? Math.ceil(keys / this.#keysLastTime) : FIRST_GUESS;
    const each = perKey ? Math.min(keys, fairShare, perKey.concurrency) : keys;
    const resume = cursors && [...cursors].map(([key, { positions }]) => ({ key, positions }));
    const known = this.#running;
    const state = await readUsage(db, this.#spec, {
      keys,
      each,
      terms,
      unlockedOnly,
      resume,
      known,
    });
    this.#keysLastTime = state.keys.length;
    return state;
  }

  async #currentCursors(db: Handle): Promise<Map<string, Cursor> | undefined> {
    const heads = this.#heads;
    if (!heads) return this.#cursors;
    this.#heads = undefined;

    const { perKey } = this.#limits;
    const found = perKey
      ? await readKeyHeads(db, this.#spec, MAX_CURSORS + 1)
      : [{ key: "", heads: heads.positions }];
    const cursors = new Map<string, Cursor>();
    for (const { key, heads: positions } of found) {
      const cursor = Cursor.at({ ...heads, positions });
      const unkeyed = perKey && key === "";
      if (!cursor || unkeyed || cursors.size === MAX_CURSORS) return undefined;
      cursors.set(key, cursor);
    }
    this.#cursors = cursors;
    return cursors;
  }
}
