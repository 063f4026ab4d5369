// When a worker polls next. This file only decides, and touches nothing.

/** With a backlog, the worker polls this often, which bounds how long a claim's cursor can skip a job. */
const BUSY_INTERVAL = 250;
/**
 * After the last activity, the worker polls at 5, 20, 80 ms and so on, to find jobs whose transactions
 * sent no notification: see core/notify.ts.
 */
export const FIRST_FOLLOW_UP = 5;
/** A poll that takes long is followed by a rest nine times as long, up to this. */
const MAX_REST = 750;

/** Times are `performance.now()`, and durations milliseconds. */
export interface PollState {
  interval: number;
  polledAt: number;
  /** How long the database took over the last poll. */
  took: number;
  /** When the worker last heard of a job or claimed one. */
  activeAt: number;
  /** When something is known to fall due. */
  expectedAt: number;
  /** True if some name has more due jobs than the worker has claimed. */
  backlog: boolean;
}

export function nextPollAt(state: PollState): number {
  const { interval, polledAt, took, activeAt, expectedAt, backlog } = state;
  const quietFor = polledAt - activeAt;
  // With a backlog, claims follow one another, and find whatever an early poll would.
  const followUp = backlog
    ? polledAt + Math.max(BUSY_INTERVAL, 3 * quietFor)
    : Math.max(activeAt + FIRST_FOLLOW_UP, polledAt + 3 * quietFor);
  const regular = polledAt + (quietFor < 0 ? Math.min(BUSY_INTERVAL, interval) : interval);
  const rested = polledAt + took + Math.min(9 * took, MAX_REST);
  return Math.max(Math.min(followUp, regular, expectedAt), rested);
}

/** True if a poll of this many names took so long that it must have walked dead index entries. */
export function headIsCostly(took: number, names: number): boolean {
  return took > 1 + names / 20;
}
