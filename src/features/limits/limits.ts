import type { ClaimedRow, ClaimTerms } from "../../core/claim.js";
import type { Spec } from "../../core/spec.js";
import type { Handle } from "../../db/handle.js";
import { JobsError } from "../../errors.js";
import { checkFunction, checkKeys, MAX_INT, periodDuration, wholeNumber } from "../../options.js";
import type { Starts } from "../../schema/types.js";
import type { KeyLimitOptions, LimitOptions } from "../../types/queue.js";
import { claimLimited } from "./claim.js";
import { assignLimitKeys } from "./keys.js";
import { type Limit, type LimitState, readLimits, type Usage } from "./usage.js";

export interface Limits {
  whole: Limit;
  perKey: Limit | undefined;
  keyOf: ((payload: unknown) => unknown) | undefined;
}

export interface LimitedJobs {
  rows: ClaimedRow[];
  /** True if a second try may get jobs: another claim came first, or jobs have just got keys. */
  contended?: boolean;
  /** Milliseconds until a rate lets more jobs through. */
  opensIn?: number | undefined;
}

const UNLIMITED: Limit = { concurrency: MAX_INT, max: MAX_INT, per: 0 };
/** A rate's window keeps about this many entries, however high the rate. */
const WINDOW_ENTRIES = 100;
/** How many times one claim moves on from keys whose due jobs are all locked. */
const MAX_PASSES = 5;

export function limitsOption(
  where: string,
  limit: LimitOptions | undefined,
  keyLimit: KeyLimitOptions<unknown> | undefined,
): Limits | undefined {
  if (limit === undefined && keyLimit === undefined) return undefined;
  const whole = limit === undefined ? UNLIMITED : readLimit(`${where}: limit`, limit, []);
  if (keyLimit === undefined) return { whole, perKey: undefined, keyOf: undefined };

  const perKey = readLimit(`${where}: keyLimit`, keyLimit, ["key"]);
  checkFunction(`${where}: keyLimit.key`, keyLimit.key);
  return { whole, perKey, keyOf: keyLimit.key };
}

function readLimit(what: string, options: LimitOptions, otherKeys: string[]): Limit {
  checkKeys(what, options, [...otherKeys, "concurrency", "rate"]);
  const { concurrency = MAX_INT, rate } = options;
  // A key alone is of use: it takes the keys in turn.
  if (options.concurrency === undefined && rate === undefined && otherKeys.length === 0) {
    throw new JobsError("INVALID_OPTION", `${what} needs a concurrency, a rate or both.`);
  }
  const limit = { ...UNLIMITED, concurrency: wholeNumber(`${what}.concurrency`, concurrency, 1) };
  if (rate === undefined) return limit;

  checkKeys(`${what}.rate`, rate, ["max", "per"]);
  const per = periodDuration(`${what}.rate.per`, rate.per);
  // The rate counts claims, and a handler starts a moment after its claim. The margin keeps that
  // moment from crowding two periods' calls together.
  const margin = Math.min(per / 20, 250);
  return { ...limit, max: wholeNumber(`${what}.rate.max`, rate.max, 1), per: per + margin };
}

/** Claims up to `size` jobs, as far as the name's limits allow, taking its keys in turn. */
export async function claimWithinLimits(
  db: Handle,
  spec: Spec,
  limits: Limits,
  size: number,
  terms: ClaimTerms,
): Promise<LimitedJobs> {
  const most = Math.min(size, limits.whole.concurrency);
  const read = (): Promise<LimitState> =>
    readLimits(db, spec.tables, spec.name, limits.perKey, most);

  let state = await read();
  const keyed = state.unkeyed && (await assignLimitKeys(db, spec, "empty")) > 0;
  if (keyed) state = await read();

  for (let passes = 1; ; passes++) {
    const claimed = await claimFrom(db, spec, limits, state, size, terms);
    if (claimed.rows.length > 0 || claimed.contended) return claimed;
    // A claim moves the turn on even if it gets nothing, and keys further on may have free jobs.
    if (!claimed.locked || !limits.perKey || passes === MAX_PASSES) {
      return { ...claimed, contended: keyed && state.unkeyed };
    }
    state = await read();
  }
}

async function claimFrom(
  db: Handle,
  { name, tables }: Spec,
  { whole, perKey }: Limits,
  state: LimitState,
  size: number,
  terms: ClaimTerms,
): Promise<LimitedJobs & { locked?: boolean }> {
  if (state.paused) return { rows: [] };
  const { now, version } = state;

  const { room, starts, opensAt } = measure(whole, state, now);
  const keys = perKey
    ? (state.keys ?? []).map((used) => ({ ...used, ...measure(perKey, used, now) }))
    : [{ key: "", due: state.due ? size : 0, room, starts }];
  const shares = deal(
    keys.map(({ key, due, room }) => ({ key, most: Math.min(due, room) })),
    Math.min(size, room),
  );
  if (shares.length === 0) {
    const at = opensAt ?? state.opensAt;
    return { rows: [], opensIn: at === null ? undefined : at - now };
  }

  const windows = [{ key: "", starts, per: whole.per }];
  if (perKey?.per) {
    const served = new Set(shares.map(({ key }) => key));
    for (const { key, starts } of keys) {
      if (served.has(key)) windows.push({ key, starts, per: perKey.per });
    }
  }
  const rows = await claimLimited(db, tables, { ...terms, name, version, shares, windows });
  return rows ? { rows, locked: rows.length === 0 } : { rows: [], contended: true };
}

/** How many more jobs a limit lets through at `now`, and the starts that still count. */
export function measure(
  limit: Limit,
  used: Usage,
  now: number,
): { room: number; starts: Starts; opensAt: number | null } {
  const recent = (used.starts ?? []).filter(([time, count]) => count > 0 && time > now - limit.per);
  const left = limit.max - recent.reduce((sum, [, count]) => sum + count, 0);
  return {
    room: Math.min(left, limit.concurrency - used.running),
    starts: merged(recent, limit.per / WINDOW_ENTRIES),
    opensAt: left <= 0 && recent[0] ? recent[0][0] + limit.per : null,
  };
}

/** Entries that are close together count from the latest, which errs on the safe side. */
function merged(starts: Starts, bucket: number): Starts {
  const result: Starts = [];
  for (const [time, count] of starts) {
    const last = result.at(-1);
    if (last && Math.floor(last[0] / bucket) === Math.floor(time / bucket)) {
      result[result.length - 1] = [Math.max(last[0], time), last[1] + count];
    } else {
      result.push([time, count]);
    }
  }
  return result;
}

/** Deals `total` jobs out to the keys, one at a time. */
function deal(
  keys: { key: string; most: number }[],
  total: number,
): { key: string; size: number }[] {
  const shares = keys.map(({ key, most }) => ({ key, most, size: 0 }));
  let left = total;
  for (let open = shares; left > 0 && open.length > 0; ) {
    open = open.filter(({ size, most }) => size < most).slice(0, left);
    for (const share of open) share.size++;
    left -= open.length;
  }
  return shares.filter(({ size }) => size > 0).map(({ key, size }) => ({ key, size }));
}
