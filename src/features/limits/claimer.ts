// Claims a name's jobs as far as its limits allow, taking its keys in turn.
//
// One try reads the usage, works out which jobs fit, and claims those. It holds no lock in between,
// so it loses the race if another claim under the same limit comes first, and its caller tries again.
import type { Chooser, Claimed, Claimer, Heads, Spec } from "../../core/hooks.js";
import type { Position, Terms } from "../../core/types.js";
import type { Handle } from "../../db/handle.js";
import { claimChosen } from "./claim.js";
import { advanceCursors, type Cursors, cursorsAt } from "./cursors.js";
import { joinWaitingList, LOOK_AGAIN, updateWaitingList } from "./group.js";
import { assignLimitKeys } from "./keys.js";
import { DEFER_FOR, Newcomer } from "./newcomer.js";
import type { Limits } from "./options.js";
import { cancelReservation, reserve } from "./reservation.js";
import { measure } from "./room.js";
import { countOf, interleaved, MANY_KEYS, only, prefetchable, share } from "./shares.js";
import { type LimitState, type RunningClaims, readUsage } from "./usage.js";
import { usedUp } from "./used-up.js";
import { placeOf } from "./waiting-list.js";

/** How many jobs of each key the first claim asks for, before it knows how many keys there are. */
const FIRST_GUESS = 20;
/**
 * A worker that has lost a race with at least `LARGE_CLAIM` jobs reserves its next `RESERVED_CLAIMS`
 * claims. A smaller read costs less than a reservation, and holds nobody up.
 */
const LARGE_CLAIM = 100;
const RESERVED_CLAIMS = 10;
/** A name in a group joins the group's waiting list once it has lost this many races in a row. */
const MAX_LOST_RACES = 5;

interface Request {
  size: number;
  terms: Terms;
  chooser?: Chooser | undefined;
  /** True to skip the jobs that other transactions have locked. */
  unlockedOnly?: boolean;
  /** A job whose lock to wait for: see core/claim/claim-by-id.ts. */
  contested?: number;
  /** True if this worker has reserved the claim. */
  reserved?: boolean;
}

/** `allLocked` says that the claim won its race, but that every job it chose was locked. */
type Tried = Claimed & { allLocked?: boolean };

const CONTENDED: Claimed = { rows: [], more: true, contended: true };

export class LimitedClaimer implements Claimer {
  readonly limited = true;

  readonly #spec: Spec;
  readonly #limits: Limits;
  /** How many keys the last read found. */
  #keysLastTime: number | undefined;
  readonly #newcomer = new Newcomer();
  #lostRaces = 0;
  #claimsToReserve = 0;
  // These three save a claim from walking dead index entries. Each poll resets them.
  #running: RunningClaims | undefined;
  #heads: Heads | undefined;
  #cursors: Cursors | undefined;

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
    // An app with a manual claim loop may have no worker to give keys to the jobs that SQL has added.
    const mayLackKeys = !terms.worker && this.#limits.perKey && this.#keysLastTime === undefined;
    if (mayLackKeys) await assignLimitKeys(db, this.#spec, "first");

    const claimed = await this.#tryInTurn(db, { size, terms, chooser });
    const lostRace = claimed.contended && this.#keysLastTime !== 0;
    this.#lostRaces = lostRace ? this.#lostRaces + 1 : 0;
    if (this.#limits.group && this.#lostRaces >= MAX_LOST_RACES)
      await joinWaitingList(db, this.#spec);
    return claimed.allLocked
      ? this.#try(db, { size, terms, chooser, unlockedOnly: true })
      : claimed;
  }

  async claimContested(db: Handle, id: number, size: number, terms: Terms): Promise<Claimed> {
    return { ...(await this.#try(db, { size, terms, contested: id })), more: true };
  }

  /** Reserves the claim first, if this worker has lately lost a large one: see reservation.ts. */
  async #tryInTurn(db: Handle, request: Request): Promise<Tried> {
    if (this.#claimsToReserve === 0) return this.#try(db, request);
    const reservation = await reserve(db, this.#spec);
    if (!reservation) return CONTENDED;

    this.#claimsToReserve--;
    const tried = await this.#try(db, { ...request, reserved: true });
    if (tried.rows.length === 0) await cancelReservation(db, this.#spec, reservation);
    // Once the claims are small or find nothing, there is little to lose in a race.
    if (!tried.contended && tried.rows.length < LARGE_CLAIM) this.#claimsToReserve = 0;
    return tried;
  }

  async #try(db: Handle, request: Request): Promise<Tried> {
    const { size, terms, chooser, contested } = request;
    const prefetches = terms.worker?.prefetch ?? false;
    const limits = this.#limits;
    let read = await this.#read(db, request);
    const gaveKeys = read?.state.unkeyed && (await assignLimitKeys(db, this.#spec, "empty"));
    if (gaveKeys) read = await this.#read(db, request);
    if (!read) return CONTENDED;
    const { state, cursors } = read;

    const { room, starts, opensAt } = measure(limits.whole, state, state.now);
    const place =
      state.group && placeOf(this.#spec.name, state.group.members, { room, size, now: state.now });
    const mayClaim = !state.paused && !place?.yieldsRoom;
    let served = mayClaim ? share(limits, prefetches ? "prefetch" : "all", state, size) : [];
    const nearLimit = countOf(share(limits, "half", state, size)) < size;
    if (chooser && mayClaim) {
      const offered = served.flatMap(({ due }) => due) as Position[];
      served = only(served, await chooser.choose(offered, state.now / 1_000));
    }
    if (served.length === 0) {
      const at = opensAt ?? state.opensAt;
      const opensIn = at === null ? undefined : at - state.now;
      const none = state.paused
        ? { rows: [], more: false }
        : { rows: [], more: Boolean(gaveKeys), nearLimit, opensIn };
      if (!place || !state.group) return none;
      // A prefetch stops at half of the limit, so a claim for a free slot may still get jobs.
      const wantsRoom =
        !state.paused && state.keys.length > 0 && (room <= 0 || !mayClaim || prefetches);
      const asker = { wantsRoom, isWorker: terms.worker !== undefined };
      return {
        ...none,
        ...(wantsRoom && { opensIn: opensIn ?? LOOK_AGAIN }),
        ...(await updateWaitingList(db, this.#spec, state.group, place, asker)),
      };
    }
    if (terms.worker && this.#newcomer.defers(state))
      return { rows: [], more: true, rest: DEFER_FOR };

    const chosen = served.flatMap(({ due }) => due.map(({ id }) => id));
    // A claim that waits for a lock takes only that job. Holding others meanwhile could deadlock the app.
    const waits = contested !== undefined && chosen.includes(contested);
    const ids = waits ? [contested] : chosen;
    const groupChange = place?.afterClaim(ids.length);
    const notes = usedUp(limits, state, served, prefetches ? 0 : size);
    const lastKey = served.at(-1)?.key ?? "";
    const choice = { ids, starts, keys: served, lastKey, groupChange, notes };
    const rows = await claimChosen(db, this.#spec, state, choice, terms, waits ? "wait" : "skip");
    if (!rows) {
      if (terms.worker && ids.length >= LARGE_CLAIM) this.#claimsToReserve = RESERVED_CLAIMS;
      return CONTENDED;
    }

    // No other claim came in between, so any job that starts from now on is claimed after this read.
    this.#running = state.runningNow;
    this.#newcomer.hasClaimed();
    if (cursors && !waits && !chooser) advanceCursors(cursors, served, rows);
    return {
      toClaim: groupChange?.next === undefined ? undefined : [groupChange.next],
      rows: interleaved(rows, served),
      more: rows.length > 0,
      nearLimit,
      allLocked: rows.length === 0,
    };
  }

  /** Reads the usage and enough due jobs for the request. It gives undefined if another worker has reserved the claim. */
  async #read(
    db: Handle,
    { size, terms, chooser, unlockedOnly = false, reserved }: Request,
  ): Promise<{ state: LimitState; cursors: Cursors | undefined } | undefined> {
    const { whole, perKey } = this.#limits;
    const cursors = await this.#currentCursors(db);
    const request = {
      terms,
      unlockedOnly,
      unlessReserved: terms.worker !== undefined && !reserved,
      resume: cursors && [...cursors].map(([key, { positions }]) => ({ key, positions })),
      known: this.#running,
      columns: chooser?.columns,
    };
    const prefetchLimit =
      perKey && terms.worker?.prefetch ? prefetchable(perKey, this.#keysLastTime ?? 0) : undefined;
    const wanted = Math.min(size, whole.concurrency);
    const mostOfKey = Math.min(wanted, (prefetchLimit ?? perKey)?.concurrency ?? wanted) || 1;
    const fairShare = this.#keysLastTime ? Math.ceil(wanted / this.#keysLastTime) : FIRST_GUESS;

    for (let each = perKey ? Math.min(fairShare, mostOfKey) : mostOfKey; ; ) {
      const usesUpKeys = prefetchLimit && !chooser && each === mostOfKey;
      const keys = usesUpKeys ? Math.min(wanted, MANY_KEYS) : wanted;
      const state = await readUsage(db, this.#spec, { ...request, keys, each });
      if (state === "reserved") return undefined;
      this.#keysLastTime = state.keys.length;
      // A chooser would take these for all the due jobs, so it gets more from the keys that may have more.
      const missing = wanted - countOf(state.keys);
      const withMore = state.keys.filter(({ due }) => due.length === each).length;
      if (!chooser || missing <= 0 || withMore === 0 || each === mostOfKey)
        return { state, cursors };
      each = Math.min(each + Math.ceil(missing / withMore), mostOfKey);
    }
  }

  async #currentCursors(db: Handle): Promise<Cursors | undefined> {
    const heads = this.#heads;
    this.#heads = undefined;
    if (heads) this.#cursors = await cursorsAt(db, this.#spec, heads);
    return this.#cursors;
  }
}
