import { checkKeys, duration, wholeNumber } from "../options.js";
import { type Context, toDate } from "./context.js";
import { countGroups } from "./counts.js";
import { optionalText } from "./filter.js";
import { readFinishedNames } from "./sql/names.js";
import { type Cell, readSeries } from "./sql/series.js";
import type { Admin, Point, Series } from "./types.js";

export async function series(
  context: Context,
  options: Parameters<Admin["series"]>[0] = {},
): Promise<Series> {
  const { db, tables, sampleSize } = context;
  checkKeys("series", options, ["name", "window", "points"]);
  const only = optionalText("series: name", options.name);
  const length = wholeNumber("series: points", options.points ?? 60, 1, 1_000);
  const step = Math.ceil(duration("series: window", options.window ?? "1h", 1_000) / length);

  const { now, names } = await readFinishedNames(db, tables);
  // Points start on whole steps, so that a past point stays the same from one call to the next.
  const from = (Math.floor(now / step) - length + 1) * step;
  // Half the budget, since what is counted here is read again.
  const groups = await countGroups(
    { ...context, budget: context.budget / 2 },
    (only === undefined ? names : [only]).flatMap((name) => [
      { name, state: "completed" as const },
      { name, state: "failed" as const },
    ]),
    from,
  );
  const whole = groups.filter((group) => group.precision === "exact" && group.value > 0);
  const sampled = groups.filter((group) => group.precision !== "exact");
  const cap = whole.reduce((most, group) => Math.max(most, group.value), 0) + sampleSize;
  const found = await readSeries(db, tables, { from, step, whole, sampled, sampleSize, cap });
  const cells = found.filter((cell) => only === undefined || cell.name === only);

  const byName = new Map<string, Cell[]>(sampled.map(({ name }) => [name, []]));
  for (const cell of cells) {
    if (!byName.has(cell.name)) byName.set(cell.name, []);
    byName.get(cell.name)?.push(cell);
  }
  const each = [...byName].map(([name, own]) => ({
    name,
    estimated: sampled.some((group) => group.name === name) || own.some((cell) => cell.estimated),
    points: pointsOf(own, from, step, length),
  }));
  return {
    now: toDate(now),
    step,
    estimated: each.some(({ estimated }) => estimated),
    total: pointsOf(cells, from, step, length),
    names: each.sort((a, b) => a.name.localeCompare(b.name, "en")),
  };
}

function pointsOf(cells: Cell[], from: number, step: number, length: number): Point[] {
  const sums = Array.from({ length }, () => ({ completed: 0, failed: 0, errors: 0, waited: 0 }));
  for (const { bucket, state, count, waited } of cells) {
    const sum = sums[bucket];
    if (!sum) continue; // it finished after the clock was read
    sum[state] += count;
    if (state === "completed") sum.waited += waited ?? 0;
  }
  return sums.map(({ waited, ...counts }, index) => ({
    at: toDate(from + index * step),
    ...counts,
    wait: counts.completed > 0 ? waited / counts.completed : null,
  }));
}
