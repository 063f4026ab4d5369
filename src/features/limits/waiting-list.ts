// Decides which of the names that share a limit goes next. It has no side effects.
//
// The worker whose job has just ended is always the first to see room, so its name would keep the
// limit for as long as it had a backlog. A name that the limit holds back therefore joins a waiting
// list, and while room is scarce, the other names leave it to the first name on that list.
import type { Members } from "../../schema/types.js";

/** The first name loses its place if it has been offered room for this many milliseconds, and has not claimed. */
export const OFFER = 1_500;
/**
 * Once an offer is this many milliseconds old, the other names claim nothing, even if there is room
 * for all. Otherwise a caller that is far from the database would lose every race to one that is near.
 */
export const OVERDUE = 500;

/** What to store in the group's row. `next` is another name, which is offered room and has to be woken. */
export interface Change {
  members: Members;
  next: string | undefined;
}

/** Where one name stands in its group. */
export interface Place {
  /** True if this name has to leave the remaining room to another. */
  yieldsRoom: boolean;
  /** The change if this name claims so many jobs. */
  afterClaim(taken: number): Change;
  /** The change if this name claims nothing. */
  withoutClaim(wantsRoom: boolean): Change;
}

/** `room` is how many more jobs the group's limit allows, and `size` how many this name asks for. */
export function placeOf(
  name: string,
  members: Members,
  { room, size, now }: { room: number; size: number; now: number },
): Place {
  const { claimed = {}, waiting = [], offeredAt = now } = members;
  // A clock that has been set back must not make an offer last until the clock has caught up.
  const offeredFor = Math.abs(now - offeredAt);
  const lapsed = waiting[0] !== name && offeredFor >= OFFER;
  const list = lapsed ? waiting.slice(1) : waiting;
  const others = list.filter((other) => other !== name);
  const isBehind = list.length > 0 && list[0] !== name;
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
    afterClaim: (taken) => change(others, room - taken),
    withoutClaim(wantsRoom) {
      const joined = list.includes(name) ? list : [...list, name];
      return change(wantsRoom ? joined : others, room);
    },
  };
}
