// What to do about a job that has lost workers. This file only decides, and touches nothing.
//
// When a worker dies, every job that it held counts a loss, and nobody knows which one killed it,
// if any did: a deploy looks the same. A job with two losses is a suspect. Suspects run like any
// other job until one is close to failing for good. From then on it shares a worker with no other
// suspect. A killer's neighbours have become suspects by then, so it dies its last deaths without
// them, and no other work ever has to wait.
import { SUSPECT_AFTER } from "../../core/recover.js";

/** A job is kept apart from this many losses before its `maxLostWorkers`. */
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

/** The number of losses from which a job may not start beside these, if there is one. */
export function lossesToAvoid(running: Suspect[], maxLostWorkers: number): number | undefined {
  if (running.length === 0) return undefined;
  const apart = running.some((job) => job.losses >= keptApartFrom(job.maxLostWorkers));
  return apart ? SUSPECT_AFTER : keptApartFrom(maxLostWorkers);
}

/**
 * Each loss doubles a job's lease. A handler that blocks the event loop also stops the renewals,
 * and would otherwise lose every lease that it is given.
 */
export function leaseAfter(losses: number, lease: number): number {
  return lease * 2 ** Math.min(losses, MAX_DOUBLINGS);
}
