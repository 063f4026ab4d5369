// How many jobs of each name to claim. This file only decides, and touches nothing.
//
// Slow jobs are claimed one for each free slot. For quick jobs that would be a round trip for every
// few microseconds of work, so a worker claims some ahead, which multiplies the rate.
// The price is that those jobs are out of other workers' reach until they start or are handed back.

/** Jobs that take less than this many milliseconds are claimed ahead. */
const QUICK = 25;
/** How much work a worker claims ahead for each slot, and how little is left when it claims again. */
const HORIZON = 100;
const LOW_WATER = 25;
/** With more backlogs than this, they take turns, and each claims for up to four times its slots. */
const BACKLOGS_AT_ONCE = 5;
export const MAX_BATCH = 2_000;
/** The text of one batch's payloads or results, in characters. */
export const BATCH_CHARACTERS = 8 * 2 ** 20;

/** What a worker has of one name, and what it has learnt about that name's jobs. */
export interface Load {
  /** How many of them may run at once. */
  readonly concurrency: number;
  running: number;
  /** Running jobs that have proved slow, whatever the name's usual pace. */
  slow: number;
  /** Jobs that are claimed and wait for a slot. */
  queued: number;
  /** Slots that are kept for a claim that is under way. */
  reserved: number;
  /** The recent run time of one job, in milliseconds. */
  runTime: number;
  /** The recent size of one payload, in characters. */
  payloadSize: number;
  /** How many jobs the next claim may take ahead. It grows while claims get all they ask for. */
  allowance: number;
}

export function newLoad(concurrency: number): Load {
  const counts = { running: 0, slow: 0, queued: 0, reserved: 0 };
  return {
    concurrency,
    ...counts,
    runTime: Number.POSITIVE_INFINITY,
    payloadSize: 0,
    allowance: 0,
  };
}

export function noteRun(load: Load, ms: number): void {
  load.runTime = Number.isFinite(load.runTime) ? load.runTime + (ms - load.runTime) / 16 : ms;
}

export function noteClaim(load: Load, asked: number, got: number, largestPayload: number): void {
  // A name that ran dry keeps only what it used, so an idle worker claims nothing ahead.
  load.allowance =
    got === asked ? Math.min(16 * asked, MAX_BATCH) : Math.min(load.allowance, 2 * got);
  // It falls slowly, so that a name with a large payload now and then keeps its claims small.
  if (got > 0) load.payloadSize = Math.max(largestPayload, load.payloadSize * 0.9);
}

export interface Plan {
  size: number;
  /** True if some of these jobs will have to wait for a slot. */
  ahead: boolean;
}

/**
 * Plans a claim for those of the `wanting` names that should get one. They are given in the order
 * in which they have waited, and `all` has the worker's other names too.
 */
export function planClaims(all: Load[], wanting: Load[], concurrency: number): Map<Load, Plan> {
  const slots = dealSlots(wanting, concurrency - sum(all, occupied));
  const dealt = sum(wanting, (load) => slots.get(load) ?? 0);
  // How many milliseconds of quick jobs the worker has, or has asked for, for each slot.
  let stock =
    sum(all, (load) => (claimsAhead(load) ? (load.queued + load.reserved) * load.runTime : 0)) /
    concurrency;
  const full =
    sum(all, (load) => load.queued) > MAX_BATCH + concurrency ||
    sum(all, (load) => load.queued * load.payloadSize) > BATCH_CHARACTERS;

  const plans = new Map<Load, Plan>();
  for (const load of wanting) {
    const count = slots.get(load);
    if (!count || load.reserved > 0) continue;
    // Each claim costs a millisecond, so twenty small ones are much slower than five large ones.
    const turn = Math.min(4 * count, Math.floor(concurrency / BACKLOGS_AT_ONCE), load.concurrency);
    const takesTurns = turn > count && load.allowance > turn;

    if (!claimsAhead(load)) {
      plans.set(load, { size: count, ahead: false });
    } else if (full || stock > HORIZON + (takesTurns ? 0 : LOW_WATER)) {
      if (load.queued === 0 && !takesTurns) plans.set(load, { size: count, ahead: true });
    } else {
      const share = takesTurns ? turn : count;
      const plan = planAhead(load, share, Math.min(share / dealt, 1));
      if (!plan) continue;
      plans.set(load, plan);
      if (takesTurns) stock += (plan.size * load.runTime) / concurrency;
    }
  }
  return plans;
}

/** A claim that keeps this many slots busy, once the name runs low. `part` is its part of the bounds. */
function planAhead(load: Load, slots: number, part: number): Plan | undefined {
  const extra = Math.min(
    load.allowance,
    (slots * HORIZON) / load.runTime,
    MAX_BATCH * part,
    (BATCH_CHARACTERS / 4 / load.payloadSize) * part,
  );
  const size = slots + Math.floor(extra);
  const free = slots - (load.running - load.slow) - load.queued;
  const runningLow = load.queued <= Math.min(size, slots + (slots * LOW_WATER) / load.runTime);
  return runningLow ? { size, ahead: size > free } : undefined;
}

export function runsQuickly(load: Load): boolean {
  return load.runTime < QUICK;
}

function claimsAhead(load: Load): boolean {
  return runsQuickly(load) && (load.allowance > 0 || load.queued > 0);
}

// Quick jobs give their slots up at once, so only slow ones count. Otherwise a backlog of quick
// jobs would keep the worker looking full, and no other name would get a turn.
function occupied(load: Load): number {
  return claimsAhead(load) ? load.slow : load.running + load.queued + load.reserved;
}

/** Deals the free slots out one by one, each to the name that has the fewest. */
function dealSlots(names: Load[], free: number): Map<Load, number> {
  const slots = new Map<Load, number>();
  let open = names;
  for (let level = 0, left = free; left > 0 && open.length > 0; level++) {
    open = open.filter((load) => load.concurrency > level);
    for (const load of open) {
      if (left === 0 || occupied(load) > level) continue;
      slots.set(load, (slots.get(load) ?? 0) + 1);
      left--;
    }
  }
  return slots;
}

function sum(loads: Load[], count: (load: Load) => number): number {
  return loads.reduce((total, load) => total + count(load), 0);
}
