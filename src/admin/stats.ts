import { type Context, toDate } from "./context.js";
import { countGroups, sumOf } from "./counts.js";
import type { Group } from "./sql/count.js";
import { type Estimate, estimate } from "./sql/estimate.js";
import { readNames } from "./sql/names.js";
import type { Count, NameStats, State, Stats } from "./types.js";

const STATES = [
  "due",
  "scheduled",
  "waiting",
  "processing",
  "completed",
  "failed",
  "cancelled",
] as const;

/** An estimate from fewer sampled rows says less than the lower bound does. */
const MIN_DRAWN = 10;

export async function stats(context: Context): Promise<Stats> {
  const { db, tables, registry, sampleSize } = context;
  const found = await readNames(db, tables, 2 * sampleSize);
  const groupsOf = (rows: { name: string }[], states: Group["state"][]): Group[] =>
    rows.flatMap(({ name }) => states.map((state) => ({ name, state })));
  const counted = await countGroups(context, [
    ...groupsOf(found.pending, ["due", "scheduled"]),
    ...groupsOf(found.finished, ["completed", "failed", "cancelled"]),
  ]);
  const exact = found.allWaiting && counted.every((group) => group.precision === "exact");
  const estimates = exact ? [] : await estimate(db, tables, sampleSize);

  const names = new Map<string, NameStats>();
  const of = (name: string): NameStats => {
    const entry = names.get(name) ?? {
      name,
      defined: registry.definitions.has(name),
      paused: false,
      oldestWait: null,
      counts: byState((state) => ({
        value: 0,
        precision: state === "waiting" && !found.allWaiting ? "atLeast" : "exact",
      })),
    };
    names.set(name, entry);
    return entry;
  };
  for (const name of registry.definitions.keys()) of(name);
  for (const { name } of found.paused) of(name).paused = true;
  for (const { name, wait } of found.pending) of(name).oldestWait = wait;
  for (const { name, count } of found.processing) of(name).counts.processing.value = count;
  for (const { name, count } of found.waiting) of(name).counts.waiting.value = count;
  for (const { name, state, ...count } of counted) of(name).counts[state] = count;
  for (const sampled of estimates) refine(of(sampled.name).counts[sampled.state as State], sampled);

  const all = [...names.values()].sort((a, b) => a.name.localeCompare(b.name, "en"));
  const waits = all.flatMap(({ oldestWait }) => oldestWait ?? []);
  return {
    now: toDate(found.now),
    names: all,
    total: {
      counts: byState((state) => sumOf(all.map(({ counts }) => counts[state]))),
      oldestWait: waits.length > 0 ? waits.reduce((a, b) => Math.max(a, b)) : null,
    },
  };
}

function refine(count: Count, sampled: Estimate): void {
  if (count.precision === "exact" || sampled.drawn < MIN_DRAWN) return;
  count.value = Math.max(count.value, sampled.count);
  count.precision = "about";
}

function byState(count: (state: State) => Count): Record<State, Count> {
  return Object.fromEntries(STATES.map((state) => [state, count(state)])) as Record<State, Count>;
}
