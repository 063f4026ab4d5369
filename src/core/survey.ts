import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { lines } from "../db/params.js";
import { NO_SORT } from "../db/planner.js";
import type { Tables } from "../schema/tables.js";
import type { Review } from "../schema/types.js";
import type { Position } from "./claim.js";
import { notPaused } from "./pause.js";
import { pendingPriorities } from "./priorities.js";
import { REVIEWS, someMarks } from "./review.js";

export interface Survey {
  /** The database's clock, in seconds since 1970. */
  now: number;
  /** How long the database took, in milliseconds. */
  took: number;
  /** The first pending job of each name and priority, due or not. */
  heads: (Position & { name: string })[];
  /** The reviews that some job is marked for. */
  marks: Review[];
}

/** Looks at the head of each name's queue, for its highest `priorities`, and locks nothing. */
export async function survey(
  db: Handle,
  tables: Tables,
  names: string[],
  priorities: number,
): Promise<Survey> {
  const { jobs, now } = tables;
  const pending = sql`job.status = 'pending' and job.name = wanted.name`;
  const found = await executeJson<Survey>(
    db,
    sql`
      select json_build_object(
        'heads', coalesce(json_agg(head), '[]'),
        'marks', ${marks(tables)},
        'now', date_part('epoch', ${now}),
        'took', 1000 * date_part('epoch', clock_timestamp() - statement_timestamp())
      )::text as json
      from unnest(${lines(names)}) as wanted(name),
      lateral (${pendingPriorities(jobs, pending)} limit ${priorities}::int) as level,
      lateral (
        select job.name, job.priority, extract(epoch from job.run_at) as due, job.id
        from ${jobs} as job, ${NO_SORT}
        where ${pending} and job.priority = level.priority
        order by job.run_at, job.id
        limit 1
      ) as head
      where ${notPaused(tables, sql`wanted.name`)}`,
  );
  // JSON spells an infinite `run_at` as text.
  for (const head of found.heads) head.due = Number(head.due);
  return found;
}

/** The reviews that some job is marked for. */
export function findMarks(db: Handle, tables: Tables): Promise<Review[]> {
  return executeJson(db, sql`select to_json(${marks(tables)})::text as json`);
}

function marks({ jobs }: Tables): SQL {
  return sql`array(
    select review from unnest(${lines(REVIEWS)}) as review,
    lateral (${someMarks(jobs, sql`review`, 1, { after: 0 })}) as mark
  )`;
}
