// Decides how many jobs of each name to claim. It has no side effects.
//
// A worker claims slow jobs one for each free slot. For quick jobs, that would be a round trip for
// every few microseconds of work. So the worker prefetches them: it claims more than it has free
// slots for, which multiplies its rate. The price is that other workers cannot get those jobs until
// they are released, which happens if they have to wait long for a slot.

/** A name's jobs are prefetched if they usually take less than this many milliseconds. */
const QUICK = 25;
/** A worker prefetches this many milliseconds of work for each slot, and claims again when `LOW_WATER` are left. */
const HORIZON = 100;
const LOW_WATER = 25;
/** If more names than this have a backlog, they take turns, and each prefetches for up to four times its share of the slots. */
const BACKLOGS_AT_ONCE = 5;
/** The most jobs that one claim prefetches. */
export const MAX_BATCH = 2_000;
const LOWEST_CEILING = 100;
/** The most characters of payloads or results that one statement should carry. */
export const BATCH_CHARACTERS = 8 * 2 ** 20;

/** How many jobs of one name a worker holds, and what it has learnt about that name's jobs. */
export interface Load {
  /** How many of the name's jobs may run at once. */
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
  /** How many jobs the next claim may prefetch. It grows while claims get all that they ask for. */
  allowance: number;
  /** The most that `allowance` can grow to. It falls when prefetched jobs have to be released. */
  ceiling: number;
}

export function newLoad(concurrency: number): Load {
  const counts = { running: 0, slow: 0, queued: 0, reserved: 0 };
  return {
    concurrency,
    ...counts,
    runTime: Number.POSITIVE_INFINITY,
    payloadSize: 0,
    allowance: 0,
    ceiling: MAX_BATCH,
  };
}

export function noteRun(load: Load, ms: number): void {
  load.runTime = Number.isFinite(load.runTime) ? load.runTime + (ms - load.runTime) / 16 : ms;
}

/**
 * Notes that a prefetched job could not start in time. Run times do not show that a process gets little
 * CPU. Such a worker would go straight back to its largest claims, and release most of each again.
 */
export function noteRelease(load: Load): void {
  if (load.allowance > 0) load.ceiling = Math.max(load.ceiling / 4, LOWEST_CEILING);
  load.allowance = 0;
}

export function noteClaim(load: Load, asked: number, got: number, largestPayload: number): void {
  if (got >= load.ceiling) load.ceiling = Math.min(1.1 * load.ceiling, MAX_BATCH);
  // A claim that gets less than it asked for shrinks the allowance, so an idle worker prefetches nothing.
  load.allowance =
    got === asked ? Math.min(16 * asked, load.ceiling) : Math.min(load.allowance, 2 * got);
  // The size falls slowly, so that a name with a large payload now and then keeps its claims small.
  if (got > 0) load.payloadSize = Math.max(largestPayload, load.payloadSize * 0.9);
}

export interface Plan {
  size: number;
  /** True if some of these jobs will have to wait for a slot. */
  prefetch: boolean;
}

/**
 * Plans a claim for those of the `wanting` names that should get one. The name that has waited
 * longest comes first in `wanting`, and `all` has the worker's other names too.
 */
export function planClaims(all: Load[], wanting: Load[], concurrency: number): Map<Load, Plan> {
  const slots = dealSlots(wanting, concurrency - sum(all, occupied));
  const dealt = sum(wanting, (load) => slots.get(load) ?? 0);
  // The milliseconds of prefetched work for each slot, including that of the claims under way.
  let prefetched =
    sum(all, (load) => (prefetches(load) ? (load.queued + load.reserved) * load.runTime : 0)) /
    concurrency;
  const full =
    sum(all, (load) => load.queued) > MAX_BATCH + concurrency ||
    sum(all, (load) => load.queued * load.payloadSize) > BATCH_CHARACTERS;

  const plans = new Map<Load, Plan>();
  for (const load of wanting) {
    const count = slots.get(load);
    if (!count || load.reserved > 0) continue;
    // Each claim costs a millisecond, so twenty small ones are much slower than five large ones.
    const largerShare = Math.min(
      4 * count,
      Math.floor(concurrency / BACKLOGS_AT_ONCE),
      load.concurrency,
    );
    const takesTurns = largerShare > count && load.allowance > largerShare;

    if (!prefetches(load)) {
      plans.set(load, { size: count, prefetch: false });
    } else if (full || prefetched > HORIZON + (takesTurns ? 0 : LOW_WATER)) {
      if (load.queued === 0 && !takesTurns) plans.set(load, { size: count, prefetch: true });
    } else {
      const share = takesTurns ? largerShare : count;
      const plan = planPrefetch(load, share, Math.min(share / dealt, 1));
      if (!plan) continue;
      plans.set(load, plan);
      if (takesTurns) prefetched += (plan.size * load.runTime) / concurrency;
    }
  }
  return plans;
}

/**
 * Plans a claim that keeps this many slots busy, unless the name still has enough jobs queued. `part`
 * is the name's fraction of the worker's limits on prefetched jobs and characters.
 */
function planPrefetch(load: Load, slots: number, part: number): Plan | undefined {
  const extra = Math.min(
    load.allowance,
    (slots * HORIZON) / load.runTime,
    MAX_BATCH * part,
    (BATCH_CHARACTERS / 4 / load.payloadSize) * part,
  );
  const size = slots + Math.floor(extra);
  const free = slots - (load.running - load.slow) - load.queued;
  const runningLow = load.queued <= Math.min(size, slots + (slots * LOW_WATER) / load.runTime);
  return runningLow ? { size, prefetch: size > free } : undefined;
}

export function runsQuickly(load: Load): boolean {
  return load.runTime < QUICK;
}

function prefetches(load: Load): boolean {
  return runsQuickly(load) && (load.allowance > 0 || load.queued > 0);
}

// Quick jobs free their slots at once, so only a prefetching name's slow jobs count. Otherwise a
// backlog of quick jobs would keep the worker looking full, and no other name would be claimed.
function occupied(load: Load): number {
  return prefetches(load) ? load.slow : load.running + load.queued + load.reserved;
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
