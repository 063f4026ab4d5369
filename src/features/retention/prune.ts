import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, lines, plus } from "../../db/params.js";
import { NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";

/** Small enough that no delete holds its locks, or a connection, for long. */
export const PRUNE_BATCH = 1_000;

export interface RetentionRule {
  name: string;
  status: "completed" | "failed" | "cancelled";
  /** Milliseconds to keep a job after it finishes. */
  keep: number;
}

/** True of a finished job that no other job waits on, now or after a retry, and that holds no key. */
export function notNeeded({ jobs, now }: Tables, job: SQL): SQL {
  // The planner has no statistics for this, and guesses high enough to compile the statement.
  // CASE, and asking the index the same thing twice, bring its guess near the truth.
  return sql`case
    when ${job}.to_review is not null then false
    when ${job}.status = 'failed' and ${job}.block_on_failure then false
    when ${job}.unique_key is not null and ${job}.throttled_until > ${now} then false
    else (
      select true from ${jobs} as child
      where child.depends_on @> array[${job}.id] and child.depends_on && array[${job}.id]
        and child.status <> 'completed'
      limit 1
    ) is null
  end`;
}

/** Deletes one batch of jobs that are past their retention, and gives their number. */
export function prune(db: Handle, tables: Tables, rules: RetentionRule[]): Promise<number> {
  const { jobs, now } = tables;
  return deleteUnneeded(
    db,
    tables,
    sql`
      select job.address
      from jsonb_to_recordset(${jsonb(rules)}) as rule(name text, status text, keep float8),
      lateral (
        select job.ctid as address
        from ${jobs} as job, ${NO_SORT}
        where job.name = rule.name and job.status = rule.status
          and job.finished_at <= ${plus(now, sql`-rule.keep`)}
          and ${notNeeded(tables, sql`job`)}
        order by job.finished_at
        limit (select ${PRUNE_BATCH}::int)
        for update skip locked
      ) as job
      limit ${PRUNE_BATCH}::int`,
  );
}

/**
 * Deletes the jobs that `candidates` locks FOR UPDATE, with `ctid as address`, if none is needed.
 *
 * It takes two statements, because one cannot see a child that commits while it runs. An enqueue
 * locks its parents, and a lock leaves its transaction's id in `xmax`. So the second statement
 * sees every child from before the first one's lock, and leaves alone what was locked since.
 */
export async function deleteUnneeded(db: Handle, tables: Tables, candidates: SQL): Promise<number> {
  const { jobs } = tables;
  const old = await executeJson<{ addresses: string[]; locker: string } | null>(
    db,
    sql`
      with old as materialized (${candidates})
      select case when count(*) = 0 then 'null'
        else json_build_object('addresses', json_agg(address), 'locker', pg_current_xact_id()::xid::text)::text
      end as json
      from old`,
  );
  if (!old) return 0;

  // Inside a transaction, the first lock simply still holds.
  return executeJson(
    db,
    sql`
      with unused as materialized (
        select old.address
        from unnest(${lines(old.addresses)}::tid[]) as old(address),
        lateral (
          select from ${jobs} as job
          where job.ctid = old.address and ${notNeeded(tables, sql`job`)}
            and ${old.locker}::text in (job.xmax::text, pg_current_xact_id()::xid::text)
          for update skip locked
        ) as job
      ),
      deleted as (
        delete from ${jobs} as job
        using unnest(array(select address from unused)) as unused(address)
        where job.ctid = unused.address
        returning 1
      )
      select count(*)::text as json from deleted`,
  );
}
