// Whose turn it is among the names that share a limit. This file only decides, and touches nothing.
//
// The worker whose job has just ended is always the first to see room, so its name would keep the
// limit for as long as it had a backlog. A name that is held back therefore joins a line, and the
// others leave scarce room to the first in it.
import type { Members } from "../../schema/types.js";

/** A name that has had room for this many milliseconds and has not claimed loses its place. */
export const OFFER = 1_500;
/**
 * After this many, the others leave it all the room, scarce or not. Claims go one at a time, and a
 * worker that is far from the database would lose every race to one that is near.
 */
export const OVERDUE = 500;

/** The group after a claim. `next` is another name, which has room and is to be woken. */
export interface Change {
  members: Members;
  next: string | undefined;
}

export interface Place {
  /** True if the room that there is belongs to another name. */
  yieldsRoom: boolean;
  /** If this name claims so many jobs. */
  afterTurn(taken: number): Change;
  /** If it claims nothing, and does or does not want to. */
  without(wants: boolean): Change;
}

export function placeOf(
  name: string,
  members: Members,
  { room, size, now }: { room: number; size: number; now: number },
): Place {
  const { claimed = {}, waiting = [], offeredAt = now } = members;
  // A clock that has been set back must not make an offer last until it has caught up.
  const offeredFor = Math.abs(now - offeredAt);
  const lapsed = waiting[0] !== name && offeredFor >= OFFER;
  const line = lapsed ? waiting.slice(1) : waiting;
  const others = line.filter((other) => other !== name);
  const isBehind = line.length > 0 && line[0] !== name;
  const overdue = !lapsed && offeredFor >= OVERDUE;

  function change(after: string[], roomLeft: number): Change {
    const next = roomLeft > 0 && after[0] !== name ? after[0] : undefined;
    const since = next === waiting[0] ? offeredAt : now;
    return {
      members: { claimed, waiting: after, offeredAt: next === undefined ? undefined : since },
      next,
    };
  }

  return {
    yieldsRoom: isBehind && room > 0 && (room <= size || overdue),
    afterTurn: (taken) => change(others, room - taken),
    without(wants) {
      const joined = line.includes(name) ? line : [...line, name];
      return change(wants ? joined : others, room);
    },
  };
}
