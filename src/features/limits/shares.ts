// Decides which of the due jobs a limited claim takes. It has no side effects.
import type { ClaimedRow } from "../../core/types.js";
import type { Starts } from "../../schema/types.js";
import type { Limits } from "./options.js";
import { deal, halfOf, type Limit, measure } from "./room.js";
import type { KeyUsage, LimitState } from "./usage.js";

/** The jobs that one key gets, and the earlier starts that still count against the key's rate. */
export interface Share {
  key: string;
  starts: Starts;
  due: KeyUsage["due"];
}

/**
 * How much of each limit a claim may use. A `prefetch` may use `half`, and may also take one job of
 * a key that is beyond half of its limit, if no other prefetched job of that key is unfinished.
 */
export type Extent = "all" | "half" | "prefetch";

/**
 * A prefetch that takes all that each key allows stops after this many keys. If it served every key,
 * the next claim would find nothing until those jobs had ended, and Postgres and the handlers would
 * never work at the same time.
 */
export const MANY_KEYS = 250;

/**
 * The part of a key's limit that a prefetch may use, when so many keys have room and due jobs. Half
 * of the concurrency is kept so that other workers' free slots get jobs. With many keys, those
 * workers get the jobs of other keys.
 */
export function prefetchable(limit: Limit, openKeys: number): Limit {
  const half = halfOf(limit);
  return openKeys < MANY_KEYS ? half : { ...half, concurrency: limit.concurrency };
}

/** Gives up to `size` of the due jobs that fit the limits, dealt evenly among the keys. */
export function share(
  { whole, perKey }: Limits,
  extent: Extent,
  state: LimitState,
  size: number,
): Share[] {
  const ofName = measure(extent === "all" ? whole : halfOf(whole), state, state.now);
  const ofKey = (limit: Limit, used: KeyUsage): { room: number; starts: Starts } => {
    const all = measure(limit, used, state.now);
    if (extent === "all") return all;
    // A worker may do nothing but prefetch for hours, which must not starve a key that is beyond half.
    const atLeast = extent === "prefetch" && !used.prefetched ? Math.min(all.room, 1) : 0;
    return {
      starts: all.starts,
      room: Math.max(
        measure(prefetchable(limit, state.keys.length), used, state.now).room,
        atLeast,
      ),
    };
  };

  const keys = state.keys.map((used) => {
    const { room, starts } = perKey ? ofKey(perKey, used) : ofName;
    return { key: used.key, starts, due: used.due.slice(0, Math.max(room, 0)) };
  });
  const sizes = deal(
    keys.map(({ due }) => due.length),
    Math.min(size, ofName.room),
  );
  for (const [place, { due }] of keys.entries()) due.length = sizes[place] as number;
  return keys.filter(({ due }) => due.length > 0);
}

export function countOf(shares: Pick<Share, "due">[]): number {
  return shares.reduce((count, { due }) => count + due.length, 0);
}

/** Keeps only these jobs in the shares. */
export function only(shares: Share[], ids: number[]): Share[] {
  const wanted = new Set(ids);
  return shares
    .map((share) => ({ ...share, due: share.due.filter(({ id }) => wanted.has(id)) }))
    .filter(({ due }) => due.length > 0);
}

/** Sorts claimed jobs into the order in which to start them: each key's first job, then each key's second, and so on. */
export function interleaved(rows: ClaimedRow[], shares: Share[]): ClaimedRow[] {
  if (shares.length === 1) return rows;
  const order = new Map<number, number>();
  shares.forEach(({ due }, place) => {
    for (const [round, { id }] of due.entries()) order.set(id, round * shares.length + place);
  });
  return rows.sort((a, b) => (order.get(a.id) as number) - (order.get(b.id) as number));
}
