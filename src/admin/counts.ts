// Counting a million jobs takes too long for a page, so counts stop at the budget and say so.
import { type SQL, sql } from "drizzle-orm";
import { jsonb } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import type { Context } from "./context.js";
import { pendingPriorities } from "./priorities.js";
import { readRows, timeAt } from "./read.js";
import type { Count, State } from "./types/index.js";

/** The jobs of one name in one state, which lie side by side in an index. */
export interface Group {
  name: string;
  state: Exclude<State, "waiting" | "processing">;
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
): Promise<(Group & Count)[]> {
  const counted = groups.map((group): Group & Count => ({
    ...group,
    value: 0,
    precision: "atLeast",
  }));
  let left = context.budget;
  for (const part of [0.25, 1]) {
    const open = counted.filter((group) => group.precision !== "exact");
    if (open.length === 0) break;
    const cap = Math.ceil((left * part) / open.length);
    const rows = await countUpTo(context, open, cap, since);
    for (const [index, group] of open.entries()) {
      group.value = rows[index]?.count ?? 0;
      if (group.value === cap) continue;
      group.precision = "exact";
      left -= group.value;
    }
  }
  return counted;
}

function countUpTo(
  { db, tables: { jobs, now } }: Context,
  groups: Group[],
  cap: number,
  since: number,
): Promise<{ count: number }[]> {
  const ofName = sql`job.status = 'pending' and job.name = wanted.name`;
  const counted = (rows: SQL): SQL =>
    sql`(select count(*) from (${rows} limit ${cap}::int) as counted)`;
  const pending = (when: SQL): SQL => sql`
    select from (${pendingPriorities(jobs, ofName)}) as level,
    lateral (
      select from ${jobs} as job, ${NO_SORT}
      where ${ofName} and job.priority = level.priority and ${when}
      order by job.run_at
      limit ${cap}::int
    ) as job`;

  return readRows(
    db,
    sql`
      select case wanted.state
        when 'due' then ${counted(pending(sql`job.run_at <= ${now}`))}
        when 'scheduled' then ${counted(pending(sql`job.run_at > ${now}`))}
        else ${counted(sql`
          select from ${jobs} as job, ${NO_SORT}
          where job.name = wanted.name and job.status = wanted.state
            and job.finished_at >= ${timeAt(since)}
          order by job.finished_at desc`)}
      end as count
      from rows from (jsonb_to_recordset(${jsonb(groups)}) as (name text, state text))
        with ordinality as wanted(name, state, n)
      order by wanted.n`,
  );
}
