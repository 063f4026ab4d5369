// Which of the due jobs a limited claim takes. This file only decides, and touches nothing.
import type { ClaimedRow, Position } from "../../core/types.js";
import type { Starts } from "../../schema/types.js";
import type { Limits } from "./options.js";
import { deal, type Limit, measure, spareHalf } from "./room.js";
import type { KeyUsage, LimitState } from "./usage.js";

/** The jobs that one key gets, and its earlier starts. */
export interface Share {
  key: string;
  starts: Starts;
  due: Position[];
}

/** How much of each limit a claim may use: all, the spare half, or that and a turn for other keys. */
export type Extent = "all" | "half" | "ahead";

/** Up to `size` of the due jobs that fit the limits, dealt to the keys in turn. */
export function share(
  { whole, perKey }: Limits,
  extent: Extent,
  state: LimitState,
  size: number,
): Share[] {
  const ofName = measure(extent === "all" ? whole : spareHalf(whole), state, state.now);
  const ofKey = (limit: Limit, used: KeyUsage): { room: number; starts: Starts } => {
    const all = measure(limit, used, state.now);
    if (extent === "all") return all;
    // Claims ahead can follow one another for hours, so a key beyond its half must still get turns.
    const turn = extent === "ahead" && !used.ahead ? Math.min(all.room, 1) : 0;
    return {
      starts: all.starts,
      room: Math.max(measure(spareHalf(limit), used, state.now).room, turn),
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

export function only(shares: Share[], ids: number[]): Share[] {
  const wanted = new Set(ids);
  return shares
    .map((share) => ({ ...share, due: share.due.filter(({ id }) => wanted.has(id)) }))
    .filter(({ due }) => due.length > 0);
}

/** Each key's first job, then each one's second, and so on. Those that wait for a slot start so. */
export function inTurns(rows: ClaimedRow[], shares: Share[]): ClaimedRow[] {
  if (shares.length === 1) return rows;
  const turns = new Map<number, number>();
  shares.forEach(({ due }, place) => {
    for (const [round, { id }] of due.entries()) turns.set(id, round * shares.length + place);
  });
  return rows.sort((a, b) => (turns.get(a.id) as number) - (turns.get(b.id) as number));
}
