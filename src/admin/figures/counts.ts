// Counts jobs by name and state. Counting a million jobs takes too long for a page, so a count
// stops when the budget is used up, and is then reported as a lower bound.
import { type SQL, sql } from "drizzle-orm";
import { jsonb } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";
import type { Context } from "../context.js";
import { AWAITS_MESSAGE_OR_CHILDREN } from "../filters/states.js";
import { pendingPriorities } from "../priorities.js";
import { readRows, timeAt } from "../read.js";
import type { Count, State } from "../types/index.js";

/** The jobs of one name in one state, which lie side by side in an index. */
export interface Group {
  name: string;
  state: Exclude<State, "waiting" | "processing">;
}

export interface Counted extends Group, Count {
  /** The id of the next `scheduled` job, or of the oldest `awaiting` one. */
  first: number | null;
}

export function groupsOf(names: string[], states: Group["state"][]): Group[] {
  return names.flatMap((name) => states.map((state) => ({ name, state })));
}

/**
 * Counts the groups in two passes. Most are small, so the first divides a quarter of the budget
 * among all, and the second divides what is left among those that were not counted to their end.
 * Finished jobs count only from `since` on.
 */
export async function countGroups(
  context: Context,
  groups: Group[],
  since = Number.NEGATIVE_INFINITY,
): Promise<Counted[]> {
  const counted = groups.map(
    (group): Counted => ({
      ...group,
      first: null,
      value: 0,
      precision: "atLeast",
    }),
  );
  let left = context.budget;
  for (const part of [0.25, 1]) {
    const open = counted.filter((group) => group.precision !== "exact");
    if (open.length === 0) break;
    const cap = Math.ceil((left * part) / open.length);
    const rows = await countUpTo(context, open, cap, since);
    for (const [index, group] of open.entries()) {
      const [read = 0, value = read, first = null] = rows[index]?.tally ?? [];
      Object.assign(group, { value, first });
      if (read === cap) continue;
      group.precision = "exact";
      left -= read;
    }
  }
  return counted;
}

/**
 * Reads up to `cap` jobs of each group. A group's tally starts with how many were read. For
 * `scheduled` and `awaiting`, it goes on with how many of those are in that state, and `first`.
 */
function countUpTo(
  { db, tables: { jobs, now } }: Context,
  groups: Group[],
  cap: number,
  since: number,
): Promise<{ tally: number[] }[]> {
  const ofName = sql`job.status = 'pending' and job.name = wanted.name`;
  const counted = (rows: SQL, more?: SQL): SQL =>
    sql`(select json_build_array(count(*) ${more}) from (${rows} limit ${cap}::int) as job)`;
  const pending = (columns: string, when: SQL, direction = "asc"): SQL => sql`
    select job.* from (${pendingPriorities(jobs, ofName)}) as level,
    lateral (
      select ${sql.raw(columns)} from ${jobs} as job, ${NO_SORT}
      where ${ofName} and job.priority = level.priority and ${when}
      order by job.run_at ${sql.raw(direction)}
      limit ${cap}::int
    ) as job`;
  // Scheduled and awaiting jobs are mixed in the index. Awaiting jobs are read from its far end,
  // where the waits without a timeout are.
  const later = (direction: string, counts: SQL, order: SQL): SQL =>
    counted(
      pending("id, run_at, dj_parked", sql`job.run_at > ${now}`, direction),
      sql`, count(*) filter (where ${counts}), (array_agg(id order by ${order}) filter (where ${counts}))[1]`,
    );

  return readRows(
    db,
    sql`
      select case wanted.state
        when 'due' then ${counted(pending("id", sql`job.run_at <= ${now}`))}
        when 'scheduled' then ${later("asc", sql`not ${AWAITS_MESSAGE_OR_CHILDREN}`, sql`run_at`)}
        when 'awaiting' then ${later("desc", AWAITS_MESSAGE_OR_CHILDREN, sql`id`)}
        else ${counted(sql`
          select from ${jobs} as job, ${NO_SORT}
          where job.name = wanted.name and job.status = wanted.state
            and job.finished_at >= ${timeAt(since)}
          order by job.finished_at desc`)}
      end as tally
      from rows from (jsonb_to_recordset(${jsonb(groups)}) as (name text, state text))
        with ordinality as wanted(name, state, n)
      order by wanted.n`,
  );
}
