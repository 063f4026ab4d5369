// Each claim notes which limits it has used up, so that the admin API can say what holds a backlog back.
// The usage at one instant cannot tell that, because even a limit that slows everything down has room
// between the end of a job and the next claim. The notes go into the name's row of the limits table,
// which every claim rewrites anyway.
import type { Limits } from "./options.js";
import { type Limit, measure, type Usage } from "./room.js";
import { countOf, type Share } from "./shares.js";
import type { LimitState } from "./usage.js";

export type LimitPart = "rate" | "concurrency";
export type LimitKind = "limit" | "keyLimit";

/** When a name's jobs were last `claimed`, and when a claim last used up each limit, in milliseconds since 1970. */
export type UsedUp = Partial<Record<"claimed" | `${LimitKind}.${LimitPart}`, number>>;

/** The parts of a limit that have no room once `more` jobs have started. */
export function fullParts(limit: Limit, used: Usage, now: number, more = 0): LimitPart[] {
  const { room } = measure(limit, { ...used, running: Number.NEGATIVE_INFINITY }, now);
  return [
    ...(room <= more ? (["rate"] as const) : []),
    ...(used.running + more >= limit.concurrency ? (["concurrency"] as const) : []),
  ];
}

/** The notes of a claim that takes the jobs in `served`, for a worker with so many `freeSlots`. */
export function usedUp(
  { whole, perKey }: Limits,
  state: LimitState,
  served: Share[],
  freeSlots: number,
): UsedUp {
  const { now } = state;
  const notes: UsedUp = { claimed: now };
  for (const part of fullParts(whole, state, now, countOf(served))) notes[`limit.${part}`] = now;
  // While other keys fill every slot, a key that is at its limit is not what holds the backlog back.
  if (!perKey || countOf(served) >= freeSlots) return notes;

  const taken = new Map(served.map(({ key, due }) => [key, due.length]));
  for (const used of state.keys) {
    for (const part of fullParts(perKey, used, now, taken.get(used.key)))
      notes[`keyLimit.${part}`] = now;
  }
  return notes;
}
