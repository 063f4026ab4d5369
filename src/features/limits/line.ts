// Whose turn it is among the names that share a limit. This file only decides, and touches nothing.
//
// The worker whose job has just ended is always the first to see room, so its name would keep the
// limit for as long as it had a backlog. A name that is held back therefore joins a line, and the
// others leave scarce room to the first in it.
import type { Members } from "../../schema/types.js";

/** A name that has had room for this many milliseconds and has not claimed loses its place. */
export const OFFER = 1_500;

export interface Place {
  /** The other names in the line. */
  others: string[];
  /** True if the room that there is belongs to one of them. */
  givesWay: boolean;
  /** The group once this name has claimed. */
  afterTurn: Members;
  /** The group if it claims nothing, and does or does not want to. `next` is another name to wake. */
  without(wants: boolean): { members: Members; next: string | undefined };
}

export function placeOf(
  name: string,
  members: Members,
  { room, size, now }: { room: number; size: number; now: number },
): Place {
  const { claimed = {}, waiting = [] } = members;
  const lapsed = waiting[0] !== name && now - (members.offeredAt ?? now) >= OFFER;
  const line = lapsed ? waiting.slice(1) : waiting;
  const others = line.filter((other) => other !== name);
  const isBehind = line.length > 0 && line[0] !== name;

  return {
    others,
    givesWay: isBehind && room > 0 && room <= size,
    afterTurn: { claimed, waiting: others },
    without(wants) {
      const joined = line.includes(name) ? line : [...line, name];
      const after = wants ? joined : others;
      const next = room > 0 && after[0] !== name ? after[0] : undefined;
      const earlier = after[0] === waiting[0] ? members.offeredAt : undefined;
      const offeredAt = next === undefined ? undefined : (earlier ?? now);
      return { members: { claimed, waiting: after, offeredAt }, next };
    },
  };
}
