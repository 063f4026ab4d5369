// The time axis of a trace. On a linear axis, a wait of a week would leave no room for steps of a
// second. So an idle period is drawn shortened, as a `cut`, if it is longer than all the work
// together.
import { span } from "../../admin/format.js";
import type { Row } from "../../admin/jobs/trace-rows.js";

/** An idle period of up to this many milliseconds is never shortened. */
const SHORTEST_CUT = 1_000;
/** The share of the width for one shortened stretch, and for all of them. */
const CUT_WIDTH = 0.14;
const CUTS_WIDTH = 0.42;
/** Two labels are at least this share of the width apart. */
const LABEL_ROOM = 0.13;

/** Places are shares of the width, from 0 to 1. */
export interface Axis {
  start: Date;
  place(time: Date): number;
  cuts: { from: number; to: number }[];
  /** Each label is the time since the start. */
  ticks: { at: number; label: string }[];
}

type Stretch = [from: number, to: number];

export function axisOf(rows: Row[]): Axis {
  const work = rows.flatMap(workOf);
  const ends = rows.flatMap(({ startedAt, endedAt }) => [+startedAt, +endedAt]);
  const times = [...new Set([...ends, ...work.flat()])].sort((a, b) => a - b);
  const [start = 0, end = start] = [times[0], times.at(-1)];
  const gaps = times.slice(1).map((to, at) => {
    const from = times[at] as number;
    return { from, to, isIdle: !work.some(([begun, ended]) => begun <= from && to <= ended) };
  });
  const lengthOf = (some: typeof gaps): number =>
    some.reduce((sum, { from, to }) => sum + to - from, 0);
  const longest = Math.max(SHORTEST_CUT, lengthOf(gaps.filter(({ isIdle }) => !isIdle)));
  const long = gaps.filter(({ from, to, isIdle }) => isIdle && to - from > longest);
  const even = end - start - lengthOf(long);
  const cutWidth = even === 0 ? 1 / long.length : Math.min(CUT_WIDTH, CUTS_WIDTH / long.length);
  const perMs = even === 0 ? 0 : (1 - cutWidth * long.length) / even;

  const placeOf = (time: number): number =>
    long.reduce(
      (place, { from, to }) => {
        const within = Math.max(0, Math.min(time, to) - from);
        return place + within * (cutWidth / (to - from) - perMs);
      },
      (time - start) * perMs,
    );

  // A linear axis has ticks at round times. On an axis with cuts, those would all fall within the
  // cuts, so its ticks are at the ends of the cuts.
  const step = roundStep((end - start) / 5);
  const marks =
    long.length > 0
      ? long.flatMap(({ from, to }) => [from, to])
      : Array.from({ length: 5 }, (_, n) => start + (n + 1) * step);
  const ticks = [{ at: 0, label: "0" }];
  for (const time of marks) {
    const tick = { at: placeOf(time), label: span(time - start) };
    const before = ticks.at(-1) as typeof tick;
    const hasRoom = tick.at - before.at >= LABEL_ROOM && tick.at <= 1 - LABEL_ROOM;
    if (time < end && hasRoom && tick.label !== before.label) ticks.push(tick);
  }
  // After a wait of days, the seconds that follow would not change the label.
  const total = span(end - start);
  const last = total === ticks.at(-1)?.label ? `+${span(end - (long.at(-1)?.to ?? start))}` : total;
  return {
    start: new Date(start),
    place: (time) => placeOf(+time),
    cuts: long.map(({ from, to }) => ({ from: placeOf(from), to: placeOf(to) })),
    ticks: [...ticks, { at: 1, label: last }],
  };
}

/**
 * The periods in which the app's code was running for this row. A step that was retried was idle
 * between its tries.
 */
export function workOf({ kind, span: step, startedAt, endedAt }: Row): Stretch[] {
  if (!["step", "stream", "attempt", "fold"].includes(kind)) return [];
  const tries = (step?.tries ?? []).map((one): Stretch => [+one.startedAt, +one.endedAt]);
  const from = tries.length > 0 ? step?.retriedAt : startedAt;
  const isStopped = step && !step.endedAt && step.state !== "running";
  return from && !isStopped ? [...tries, [+from, +endedAt]] : tries;
}

/** The next length of 1, 2 or 5 times a power of ten, in the largest unit that fits. */
function roundStep(ms: number): number {
  const unit = [86_400_000, 3_600_000, 60_000].find((size) => ms >= size) ?? 1;
  const power = 10 ** Math.floor(Math.log10(Math.max(1, ms / unit)));
  return unit * power * ([1, 2, 5].find((times) => times * power * unit >= ms) ?? 10);
}
