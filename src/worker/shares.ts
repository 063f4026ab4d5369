import type { Lane } from "./lane.js";

/** How much work a worker claims ahead, in milliseconds. Slower jobs are never claimed ahead. */
const HORIZON = 25;
export const MAX_BATCH = 2_000;
/** The payload text of one claim, in characters. */
export const BATCH_CHARACTERS = 8 * 2 ** 20;
/** How long a name's line counts as empty after a claim has emptied it, in milliseconds. */
export const EMPTY_FOR = 100;

export interface Allotment {
  lane: Lane;
  size: number;
  ahead: boolean;
}

/**
 * Decides how many jobs of each name to claim. Slots go to the names that have the fewest. A
 * name whose jobs are quick also gets enough to keep those slots busy until the next claim.
 */
export function allot(
  lanes: readonly Lane[],
  concurrency: number,
  hasJobs: (lane: Lane) => boolean = (lane) => lane.backlog.due,
): Allotment[] {
  const slots = shareSlots(lanes, concurrency, lanes.filter(hasJobs));
  const queuedWork = sum(lanes, (lane) => (isQuick(lane) ? lane.queued.length * lane.pace : 0));
  const queued = sum(lanes, (lane) => lane.queued.length);
  const queuedCharacters = sum(lanes, (lane) => lane.queued.length * lane.payloadSize);
  const stocked =
    queuedWork > HORIZON * concurrency ||
    queued > MAX_BATCH + concurrency ||
    queuedCharacters > BATCH_CHARACTERS;

  const allotments: Allotment[] = [];
  for (const [lane, count] of slots) {
    if (!isQuick(lane)) {
      allotments.push({ lane, size: count, ahead: false });
      continue;
    }
    const extra = Math.min(
      lane.window,
      (count * HORIZON) / lane.pace,
      MAX_BATCH / slots.size,
      BATCH_CHARACTERS / 4 / slots.size / lane.payloadSize,
    );
    const size = count + Math.floor(extra);
    // One batch may wait while the next is on its way, and no more.
    if (lane.queued.length > size || (stocked && lane.queued.length > 0)) continue;
    const free = count - (lane.running - lane.lingering) - lane.queued.length;
    if (stocked) allotments.push({ lane, size: count, ahead: true });
    else allotments.push({ lane, size, ahead: size > free });
  }
  return allotments;
}

/**
 * Decides how many jobs of each name a write of `completions` jobs may claim as their keys pass
 * on. Such a job skips the name's line, so that line must have been empty a moment ago.
 */
export function allotSuccessors(
  lanes: readonly Lane[],
  concurrency: number,
  completions: number,
): Omit<Allotment, "ahead">[] {
  const since = performance.now() - EMPTY_FOR;
  const mayClaim = (lane: Lane): boolean => lane.pace < HORIZON && lane.emptiedAt > since;
  return allot(lanes, concurrency, (lane) => lane.backlog.due || mayClaim(lane))
    .filter(({ lane }) => mayClaim(lane))
    .map(({ lane, size }) => {
      const fitting = Math.floor(BATCH_CHARACTERS / 4 / lane.payloadSize);
      return { lane, size: Math.min(size, completions, fitting) };
    });
}

function isQuick(lane: Lane): boolean {
  return lane.window > 0 && lane.pace < HORIZON;
}

// Quick jobs give their slots up at once, so only slow ones count. Otherwise a backlog of quick
// jobs would keep the worker looking full, and no other name would get a turn.
function occupied(lane: Lane): number {
  return isQuick(lane) ? lane.lingering : lane.running + lane.queued.length;
}

/** Deals the free slots out one by one, each to the name with due jobs that has the fewest. */
function shareSlots(lanes: readonly Lane[], concurrency: number, due: Lane[]): Map<Lane, number> {
  const slots = new Map<Lane, number>();
  let free = concurrency - sum(lanes, occupied);
  let wanting = due.sort((a, b) => a.claimTurn - b.claimTurn);

  for (let level = 0; free > 0 && wanting.length > 0; level++) {
    wanting = wanting.filter((lane) => lane.concurrency > level);
    for (const lane of wanting) {
      if (free === 0 || occupied(lane) > level) continue;
      slots.set(lane, (slots.get(lane) ?? 0) + 1);
      free--;
    }
  }
  return slots;
}

function sum(lanes: readonly Lane[], count: (lane: Lane) => number): number {
  return lanes.reduce((total, lane) => total + count(lane), 0);
}
