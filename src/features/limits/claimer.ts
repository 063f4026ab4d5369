import { Cursor } from "../../core/claim/cursor.js";
import type { Chooser, Claimed, Claimer, Heads, Spec } from "../../core/seams.js";
import type { Terms } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { readKeyHeads } from "./candidates.js";
import { claimChosen } from "./claim.js";
import { joinLine, LOOK_AGAIN, standInLine } from "./group.js";
import { assignLimitKeys } from "./keys.js";
import { placeOf } from "./line.js";
import type { Limits } from "./options.js";
import { measure, spareHalf } from "./room.js";
import { countOf, inTurns, only, share } from "./shares.js";
import { type LimitState, type Running, readUsage } from "./usage.js";
import { usedUp } from "./used-up.js";

/** With more keys than this, each has few dead index entries of its own, and none gets a cursor. */
const MAX_CURSORS = 1_000;
/** How many jobs of each key the first claim asks for, before it knows how many keys there are. */
const FIRST_GUESS = 20;
/** A name in a group joins the line once it has lost this many races in a row. */
const MAX_LOST_RACES = 5;

interface Request {
  size: number;
  terms: Terms;
  chooser?: Chooser | undefined;
  unlockedOnly?: boolean;
  contested?: number;
}

/** Claims a name's jobs as far as its limits allow, taking its keys in turn. */
export class LimitedClaimer implements Claimer {
  readonly limited = true;

  readonly #spec: Spec;
  readonly #limits: Limits;
  #keysLastTime: number | undefined;
  #lostRaces = 0;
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

  async claim(db: Handle, size: number, terms: Terms, chooser?: Chooser): Promise<Claimed> {
    // An app's own loop may be all there is to give keys to jobs that SQL has added.
    const alone = !terms.worker && this.#limits.perKey && this.#keysLastTime === undefined;
    if (alone) await assignLimitKeys(db, this.#spec, "first");
    const claimed = await this.#try(db, { size, terms, chooser });
    const wasOutrun = claimed.contended && this.#keysLastTime !== 0;
    this.#lostRaces = wasOutrun ? this.#lostRaces + 1 : 0;
    if (this.#limits.group && this.#lostRaces >= MAX_LOST_RACES) await joinLine(db, this.#spec);
    return claimed.allLocked
      ? this.#try(db, { size, terms, chooser, unlockedOnly: true })
      : claimed;
  }

  async claimContested(db: Handle, id: number, size: number, terms: Terms): Promise<Claimed> {
    return { ...(await this.#try(db, { size, terms, contested: id })), more: true };
  }

  async #try(db: Handle, request: Request): Promise<Claimed & { allLocked?: boolean }> {
    const { size, terms, chooser, contested } = request;
    const ahead = terms.worker?.ahead ?? false;
    const limits = this.#limits;
    const cursors = await this.#currentCursors(db);
    let state = await this.#read(db, request, cursors);
    const keyed = state.unkeyed && (await assignLimitKeys(db, this.#spec, "empty"));
    if (keyed) state = await this.#read(db, request, cursors);

    const { room, starts, opensAt } = measure(limits.whole, state, state.now);
    const place =
      state.group && placeOf(this.#spec.name, state.group.members, { room, size, now: state.now });
    const mayGo = !state.paused && !place?.yieldsRoom;
    let served = mayGo ? share(limits, ahead ? "ahead" : "all", state, size) : [];
    const offered = served.flatMap(({ due }) => due);
    const nearLimit = countOf(share(limits, "half", state, size)) < size;
    if (chooser && mayGo) served = only(served, await chooser.choose(offered, state.now / 1_000));
    if (served.length === 0) {
      const at = opensAt ?? state.opensAt;
      const opensIn = at === null ? undefined : at - state.now;
      const none = state.paused
        ? { rows: [], more: false }
        : { rows: [], more: keyed, nearLimit, opensIn };
      if (!place || !state.group) return none;
      // A claim ahead stops at half the limit, and the one for a free slot may still get jobs.
      const wants = !state.paused && state.keys.length > 0 && (room <= 0 || !mayGo || ahead);
      const asker = { wants, isWorker: terms.worker !== undefined };
      return {
        ...none,
        ...(wants && { opensIn: opensIn ?? LOOK_AGAIN }),
        ...(await standInLine(db, this.#spec, state.group, place, asker)),
      };
    }

    const chosen = served.flatMap(({ due }) => due.map(({ id }) => id));
    // It waits for one job at most, since waiting while it holds others could deadlock the app.
    const waits = contested !== undefined && chosen.includes(contested);
    const ids = waits ? [contested] : chosen;
    const line = place?.afterTurn(ids.length);
    const notes = usedUp(limits, state, served, ahead ? 0 : size);
    const choice = { ids, starts, keys: served, lastKey: served.at(-1)?.key ?? "", line, notes };
    const rows = await claimChosen(db, this.#spec, state, choice, terms, waits ? "wait" : "skip");
    if (!rows) return { rows: [], more: true, contended: true };

    // No other claim came in between, so any job that starts from now on is claimed after this read.
    this.#running = state.runningNow;
    for (const { key, due } of waits || chooser ? [] : served)
      cursors?.get(key)?.advance(due.at(-1));
    return {
      toClaim: line?.next === undefined ? undefined : [line.next],
      rows: inTurns(rows, served),
      more: rows.length > 0,
      nearLimit,
      allLocked: rows.length === 0,
    };
  }

  async #read(
    db: Handle,
    { size, terms, chooser, unlockedOnly = false }: Request,
    cursors: Map<string, Cursor> | undefined,
  ): Promise<LimitState> {
    const { whole, perKey } = this.#limits;
    const spare = perKey && terms.worker?.ahead ? spareHalf(perKey) : undefined;
    const keys = Math.min(size, whole.concurrency);
    const most = Math.min(keys, (spare ?? perKey)?.concurrency ?? keys) || 1;
    const resume = cursors && [...cursors].map(([key, { positions }]) => ({ key, positions }));
    const request = {
      spare,
      keys,
      terms,
      unlockedOnly,
      resume,
      known: this.#running,
      columns: chooser?.columns,
    };
    const fairShare = this.#keysLastTime ? Math.ceil(keys / this.#keysLastTime) : FIRST_GUESS;

    for (let each = perKey ? Math.min(fairShare, most) : most; ; ) {
      const state = await readUsage(db, this.#spec, { ...request, each });
      this.#keysLastTime = state.keys.length;
      // A caller that chooses would think that these are all, so it gets more from the keys that have more.
      const missing = keys - countOf(state.keys);
      const deep = state.keys.filter(({ due }) => due.length === each).length;
      if (!chooser || missing <= 0 || deep === 0 || each === most) return state;
      each = Math.min(each + Math.ceil(missing / deep), most);
    }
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
