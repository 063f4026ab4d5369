// Implements `admin.stats`. Each name's counts are exact where the budget allows, and are otherwise
// estimated from a sample.

import { type SQL, sql } from "drizzle-orm";
import { isPaused } from "../../core/manage/pause.js";
import { millis } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { sumBy } from "../arrays.js";
import type { Context } from "../context.js";
import { readBacklogs } from "../diagnosis/backlogs.js";
import { AWAITS_MESSAGE_OR_CHILDREN, PENDING_STATES, STATES } from "../filters/states.js";
import { readRow, readRows, rowsOf, toDate } from "../read.js";
import { failingSchedules } from "../schedules/schedule-runs.js";
import type { Count, NameStats, State, Stats } from "../types/index.js";
import { countGroups, groupsOf } from "./counts.js";
import { namesOf } from "./names.js";
import { sample } from "./sample.js";

/** An estimate needs at least this many sampled rows. With fewer, the lower bound says more. */
const MIN_SAMPLED = 10;

export async function stats(context: Context): Promise<Stats> {
  const { definitions } = context.registry;
  const found = await readNames(context);
  const counted = await countGroups(context, [
    ...groupsOf(found.pending, [...PENDING_STATES]),
    ...groupsOf(found.finished, ["completed", "failed", "cancelled"]),
  ]);
  const exact = found.allWaiting && counted.every((group) => group.precision === "exact");
  const estimates = exact ? [] : await estimate(context);

  const names = new Map<string, Counts>();
  const of = (name: string): Counts => {
    const entry = names.get(name) ?? {
      name,
      defined: definitions.has(name),
      paused: false,
      counts: byState((state) => ({
        value: 0,
        precision: state === "waiting" && !found.allWaiting ? "atLeast" : "exact",
      })),
    };
    names.set(name, entry);
    return entry;
  };
  for (const name of definitions.keys()) of(name);
  for (const name of found.paused) of(name).paused = true;
  for (const { name, state, value } of found.counts) of(name).counts[state].value = value;
  for (const { name, state, value, precision } of counted)
    of(name).counts[state] = { value, precision };
  for (const { name, state, value, sampled } of estimates) {
    const { counts } = of(name);
    if (counts[state].precision === "exact" || sampled < MIN_SAMPLED) continue;
    counts[state] = { value: Math.max(counts[state].value, value), precision: "about" };
  }

  const backlogs = await readBacklogs(context, [...names.keys()], [...found.counts, ...counted]);
  const failing = await failingSchedules(context);
  const all = [...names.values()]
    .map(
      (entry) =>
        ({
          ...entry,
          ...backlogs.get(entry.name),
          failingSchedules: failing.get(entry.name) ?? null,
        }) as NameStats,
    )
    .sort((a, b) => a.name.localeCompare(b.name, "en"));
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

type Counts = Pick<NameStats, "name" | "defined" | "paused" | "counts">;

interface CountRow {
  name: string;
  state: State;
  value: number;
}

interface Names {
  now: number;
  pending: string[];
  finished: string[];
  paused: string[];
  /** The counts of processing and waiting jobs, whose indexes cannot be read one name at a time. */
  counts: (CountRow & { first: number })[];
  /** False if more jobs wait than were counted. */
  allWaiting: boolean;
}

function readNames({ db, tables, sampleSize }: Context): Promise<Names> {
  const { jobs, jobLimits, now } = tables;
  const cap = 2 * sampleSize;
  const waitingBy = (column: SQL): SQL => sql`(
    select id, name, fifo_key from ${jobs}, ${NO_SORT}
    where status = 'waiting' and ${column} is not null
    order by ${column}
    limit ${cap}::int
  )`;
  return readRow(
    db,
    sql`
      with for_key as materialized ${waitingBy(sql`fifo_key`)},
      for_parent as materialized ${waitingBy(sql`blocked_by`)}
      select ${millis(now)} as now,
        array${namesOf(tables, "pending")} as pending,
        array${namesOf(tables, "finished")} as finished,
        array(select name from ${jobLimits} where key = '' and ${isPaused(tables)}) as paused,
        ${rowsOf(sql`
          select name, state, count(*) as value, min(id) as first from (
            select id, name, 'processing' as state from ${jobs} where status = 'processing'
            union all select id, name, 'waiting' from for_key
            union all select id, name, 'waiting' from for_parent where fifo_key is null
          ) as job
          group by name, state`)} as counts,
        greatest((select count(*) from for_key), (select count(*) from for_parent)) < ${cap}::int
          as "allWaiting"`,
  );
}

/** `sampled` is the number of rows that an estimate rests on. */
function estimate({
  db,
  tables,
  sampleSize,
}: Context): Promise<(CountRow & { sampled: number })[]> {
  return readRows(
    db,
    sql`
      select name,
        case when status <> 'pending' then status when run_at <= ${tables.now} then 'due'
          when ${AWAITS_MESSAGE_OR_CHILDREN} then 'awaiting' else 'scheduled' end as state,
        sum(weight) as value, count(*) as sampled
      from (${sample(tables.jobs, sampleSize)}) as job
      group by 1, 2`,
  );
}

export function sumOf(counts: Count[]): Count {
  const precisions = counts.map((count) => count.precision);
  return {
    value: sumBy(counts, ({ value }) => value),
    precision: (["about", "atLeast"] as const).find((kind) => precisions.includes(kind)) ?? "exact",
  };
}

function byState(count: (state: State) => Count): Record<State, Count> {
  return Object.fromEntries(STATES.map((state) => [state, count(state)])) as Record<State, Count>;
}
