// A look at the jobs that a claim would take next, for callers that choose among them.
import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { lockClause } from "../../db/sql/locks.js";
import { NO_SORT } from "../../db/sql/planner.js";
import { notPaused } from "../manage/pause.js";
import type { Spec } from "../seams.js";
import type { Position, Terms } from "../types.js";
import { mayRunHere } from "./claim.js";
import { startingPoints } from "./cursor.js";

export interface Peek {
  /** A query for where to start reading. */
  starts: SQL;
  /** How many jobs to give of each priority. */
  each: number;
  /** Stands for `status = 'pending'`, to read another index. */
  pending?: SQL | undefined;
  terms?: Terms;
  /** More to select. */
  columns?: SQL | undefined;
  /** True to pass over locked jobs, which costs a write for each job that it finds. */
  unlockedOnly?: boolean;
}

/** A query for the `Position` of due jobs, as JSON and in the order of claims. */
export function dueJobs({ name, tables }: Spec, peek: Peek): SQL {
  const {
    starts,
    each,
    pending = sql`job.status = 'pending'`,
    terms,
    columns,
    unlockedOnly,
  } = peek;
  return sql`
    select to_json(next)
    from (${starts}) as start,
    lateral (
      select job.priority, extract(epoch from job.run_at) as at, job.id ${columns && sql`, ${columns}`}
      from ${tables.jobs} as job, ${NO_SORT}
      where ${pending} and job.name = (select ${name}::text) and job.priority = start.priority
        and (job.run_at, job.id) >= (start.run_at, start.id) and job.run_at <= ${tables.now}
        ${terms && sql`and ${mayRunHere(terms)}`}
      order by job.run_at, job.id
      limit ${each}::int ${unlockedOnly ? lockClause("skip") : undefined}
    ) as next`;
}

/** The name's next `each` due jobs, and the database's clock. */
export function peekAhead(
  db: Handle,
  spec: Spec,
  peek: Omit<Peek, "starts">,
  resume: Position[] | undefined,
): Promise<{ due: Position[]; now: number }> {
  const { tables } = spec;
  const name = sql`(select ${spec.name}::text)`;
  const due = dueJobs(spec, { ...peek, starts: startingPoints(tables.jobs, name, resume) });
  return executeJson(
    db,
    sql`
      select json_build_object(
        'due', array(${due} where ${notPaused(tables, name)} limit ${peek.each}::int),
        'now', extract(epoch from ${tables.now})
      )::text as json`,
  );
}
