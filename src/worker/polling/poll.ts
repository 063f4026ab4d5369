import { sql } from "drizzle-orm";
import { MAX_PRIORITIES } from "../../core/claim/cursor.js";
import { notReady, readyPriorities } from "../../core/claim/ready.js";
import type { TablesAndFeatures } from "../../core/hooks.js";
import { notPaused } from "../../core/manage/pause.js";
import { markRanges } from "../../core/review/marked-rows.js";
import type { MarkRange, Position } from "../../core/types.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce } from "../../db/sql/built-once.js";
import { millis, textArray } from "../../db/sql/params.js";
import { NO_SORT } from "../../db/sql/planner.js";

export interface Poll {
  /** The database's clock, in seconds since 1970. */
  now: number;
  /** How long the database took, in milliseconds. */
  took: number;
  readOnly: boolean;
  /** The names that are not paused and have a pending job. */
  names: PolledName[];
  marks: MarkRange[];
}

export interface PolledName {
  name: string;
  /** The first pending job of each priority that a claim would try. `locker` last locked its row. */
  heads: (Position & { locker: string })[];
  /** When the first job that is not ready falls due. */
  unreadyAt: number | null;
}

const statement = builtOnce<{ tables: TablesAndFeatures; names: string[] }>((tables, input) => {
  const { jobs, now } = tables;
  const name = sql`wanted.name`;
  return sql`
    with found as materialized (
      select wanted.name,
        (select extract(epoch from job.run_at) ${notReady(jobs, name)} limit 1) as "unreadyAt",
        array(
          select to_json(head)
          from (${readyPriorities(jobs, name)} limit ${MAX_PRIORITIES + 2}::int) as level,
          lateral (
            select job.priority, extract(epoch from job.run_at) as at, job.id, job.xmax::text as locker
            from ${jobs} as job, ${NO_SORT}
            where job.status = 'pending' and job.name = ${name} and job.priority = level.value
            order by job.run_at, job.id
            limit 1
          ) as head
        ) as heads
      from unnest(${textArray(input.at("names"))}) as wanted(name)
      where ${notPaused(tables, name)}
    )
    select json_build_object(
      'names', array(select to_json(found) from found where cardinality(heads) > 0 or "unreadyAt" is not null),
      'marks', ${markRanges(tables)},
      'readOnly', current_setting('transaction_read_only')::boolean,
      'now', date_part('epoch', ${now}),
      'took', ${millis(sql`clock_timestamp() - statement_timestamp()`)}
    )::text as json`;
});

/** Looks at the head of each name's queue, in one statement that locks nothing. */
export async function poll(db: Handle, tables: TablesAndFeatures, names: string[]): Promise<Poll> {
  const found = await executeJson<Poll>(db, statement({ tables, names }));
  // JSON spells an infinite `run_at` as text.
  for (const entry of found.names) {
    for (const head of entry.heads) head.at = Number(head.at);
    entry.unreadyAt &&= Number(entry.unreadyAt);
  }
  return found;
}
