// The arithmetic of limits. This file only decides, and touches nothing.
import type { Starts } from "../../schema/types.js";

/** At most `concurrency` at once, and `max` claims in any `per` milliseconds. */
export interface Limit {
  concurrency: number;
  max: number;
  per: number;
  /** `per` as it was given, with no margin. */
  period?: number;
}

export interface Usage {
  running: number;
  starts: Starts | null;
}

export interface Room {
  /** How many more jobs the limit lets through now. */
  room: number;
  /** The starts that still count against the rate. */
  starts: Starts;
  /** If the rate is used up, when it next lets a job through. */
  opensAt: number | null;
}

/** A rate keeps about this many entries, however high it is. */
const ENTRIES = 100;

export function measure(limit: Limit, used: Usage, now: number): Room {
  const recent = (used.starts ?? [])
    .filter(([time, count]) => count > 0 && time > now - limit.per)
    .sort(([a], [b]) => a - b);
  const left = limit.max - recent.reduce((sum, [, count]) => sum + count, 0);
  return {
    room: Math.min(left, limit.concurrency - used.running),
    starts: merged(recent, limit.per / ENTRIES),
    opensAt: left <= 0 && recent[0] ? recent[0][0] + limit.per : null,
  };
}

/**
 * The part of a limit that may go to jobs which are claimed ahead. Those use it up while they only
 * wait, so near the limit each job is claimed for a slot that is free.
 */
export function spareHalf({ concurrency, max, per }: Limit): Limit {
  return { concurrency: Math.floor(concurrency / 2), max: Math.floor(max / 2), per };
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

/** Deals `total` out one at a time, in turn, to takers that can each have so many at most. */
export function deal(most: number[], total: number): number[] {
  const dealt = most.map(() => 0);
  let open = most.map((_, taker) => taker);
  for (let left = total, round = 0; left > 0 && open.length > 0; round++) {
    open = open.filter((taker) => round < (most[taker] as number)).slice(0, left);
    for (const taker of open) dealt[taker] = round + 1;
    left -= open.length;
  }
  return dealt;
}
