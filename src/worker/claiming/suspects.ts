// How a worker treats suspected poison jobs, which may be what crashes their workers. This file only
// decides.
//
// When a worker dies, every job that it held counts a lost worker, and nobody knows which job killed it,
// if any did: a deploy looks the same. A job that has lost two workers is a suspect. Suspects run like
// any other job until one is close to failing for good. From then on it shares a worker with no other
// suspect. The innocent jobs that crashed along with a poison job are suspects by then, so its last
// crashes cannot fail them, and no other work ever has to wait.
import { SUSPECT_AFTER } from "../../core/recover.js";

/** A job is kept apart from other suspects once it is this close to its `maxLostWorkers`. */
const LAST_CHANCES = 2;
const MAX_DOUBLINGS = 4;

export interface Suspect {
  losses: number;
  maxLostWorkers: number;
}

export function isSuspect(losses: number): boolean {
  return losses >= SUSPECT_AFTER;
}

function keptApartFrom(maxLostWorkers: number): number {
  return Math.max(maxLostWorkers - LAST_CHANCES, SUSPECT_AFTER);
}

/**
 * Given the suspects that are running, the number of lost workers from which another job may not start.
 * Undefined if any job may.
 */
export function lossesToAvoid(running: Suspect[], maxLostWorkers: number): number | undefined {
  if (running.length === 0) return undefined;
  const apart = running.some((job) => job.losses >= keptApartFrom(job.maxLostWorkers));
  return apart ? SUSPECT_AFTER : keptApartFrom(maxLostWorkers);
}

/**
 * Each lost worker doubles a job's lease. A handler that blocks the event loop also stops the renewals,
 * and would otherwise lose every lease that it is given.
 */
export function leaseAfter(losses: number, lease: number): number {
  return lease * 2 ** Math.min(losses, MAX_DOUBLINGS);
}
