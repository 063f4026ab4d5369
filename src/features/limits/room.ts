// The arithmetic of limits. It has no side effects.
import type { Starts } from "../../schema/types.js";

/** At most `concurrency` at once, and `max` claims in any `per` milliseconds. */
export interface Limit {
  concurrency: number;
  max: number;
  per: number;
  /** `per` as the app gave it, without the margin that options.ts adds. */
  period?: number;
}

export interface Usage {
  running: number;
  /** The recent claims, each as its time and its number of jobs. */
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

/** Works out how much room a limit has at the time `now`. */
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
 * The part of a limit that prefetches may use. A prefetched job counts against the limit while it
 * only waits, so the other half is kept for workers that have a free slot.
 */
export function halfOf({ concurrency, max, per }: Limit): Limit {
  return { concurrency: Math.floor(concurrency / 2), max: Math.floor(max / 2), per };
}

/** Merges entries that are close together. Each merged entry has the latest of their times, so none expires early. */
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

/** Deals `total` out one at a time, like cards, to takers that can each have their number in `most`. */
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
