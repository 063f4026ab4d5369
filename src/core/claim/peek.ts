// Reads the jobs that a claim would take next, without claiming them. Limits and batches choose
// among those jobs, and then claim their choice by id. Nothing stays locked in between, so another
// worker may get the same jobs first.
import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Given } from "../../db/sql/built-once.js";
import { lockClause } from "../../db/sql/locks.js";
import { NO_SORT } from "../../db/sql/planner.js";
import type { Spec } from "../hooks.js";
import { notPaused } from "../manage/pause.js";
import type { GivenTerms, Position, Terms } from "../types.js";
import { mayRunHere, termsOf } from "./claim.js";
import { startingPoints } from "./cursor.js";

/** The columns of a job's `Position`. */
export const POSITION: SQL = sql`job.priority, extract(epoch from job.run_at) as at, job.id`;

export interface Peek {
  /**
   * A query for the priorities to read, and for where to start in each. It can be left out if the
   * index that `pending` fits has no jobs but due ones, and has them in the order of claims.
   */
  starts: SQL | undefined;
  /** The most jobs to give from each of those starts. */
  each: Given<number>;
  /** Takes the place of `status = 'pending'`, so that the query reads another index. */
  pending?: SQL | undefined;
  terms?: GivenTerms;
  /** What to select of each job. */
  columns: SQL;
  /** True to skip locked jobs. Only locking a job shows whether it is locked, so this costs a write for each. */
  unlockedOnly?: boolean;
}

/** A query for a name's due jobs in the order of claims, each as a JSON object. */
export function dueJobs({ name, tables }: Spec, peek: Peek): SQL {
  const { starts, each, pending = sql`job.status = 'pending'`, terms, columns } = peek;
  const fromStart = sql`and job.priority = start.priority and (job.run_at, job.id) >= (start.run_at, start.id)`;
  return sql`
    select to_json(next)
    from ${starts && sql`(${starts}) as start,`}
    lateral (
      select ${columns}
      from ${tables.jobs} as job, ${NO_SORT}
      where ${pending} and job.name = (select ${name}::text) ${starts && fromStart}
        and job.run_at <= ${tables.now} ${terms && sql`and ${mayRunHere(terms)}`}
      order by job.priority desc, job.run_at, job.id
      limit ${each}::int ${peek.unlockedOnly ? lockClause("skip") : undefined}
    ) as next`;
}

interface Request {
  size: number;
  terms: Terms;
  /** What to select besides each job's position. */
  columns: SQL;
  unlockedOnly?: boolean;
  resume?: Position[] | undefined;
}

const statement = builtOnce<Request & Pick<Spec, "tables"> & { spec: Spec }>((tables, input) => {
  const spec = input.fixed("spec");
  const name = sql`(select ${spec.name}::text)`;
  const due = dueJobs(spec, {
    starts: startingPoints(tables.jobs, name, input.at("resume")),
    each: input.at("size"),
    terms: termsOf(input.at("terms")),
    columns: sql`${POSITION}, ${input.fixed("columns")}`,
    unlockedOnly: input.fixed("unlockedOnly") ?? false,
  });
  return sql`
    select json_build_object(
      'due', array(${due} where ${notPaused(tables, name)} limit ${input.at("size")}::int),
      'now', extract(epoch from ${tables.now})
    )::text as json`;
});

/** Gives the name's next `size` due jobs, and the database's clock in seconds since 1970. */
export function peek(
  db: Handle,
  spec: Spec,
  request: Request,
): Promise<{ due: Position[]; now: number }> {
  return executeJson(db, statement({ tables: spec.tables, spec, ...request }));
}
