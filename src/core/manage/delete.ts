import { type SQL, sql } from "drizzle-orm";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf } from "../../db/sql/params.js";
import { fromFeatures, type TablesAndFeatures } from "../hooks.js";

/** True of a finished job, named `job`, that nothing in the queue needs any more. */
export function notNeeded(tables: TablesAndFeatures, otherNeeds: SQL[] = []): SQL {
  const needs = [...fromFeatures(tables, (feature) => feature.keeps?.(tables)), ...otherNeeds];
  // CASE has no statistics, which keeps the planner's guess from starting the JIT compiler.
  const cases = [sql`job.to_review is not null`, ...needs].map(
    (need) => sql`when ${need} then false `,
  );
  return sql`case ${sql.join(cases)} else true end`;
}

/**
 * Deletes the jobs that meet `condition` and are neither needed nor locked, and gives their number.
 *
 * That takes two statements, because a statement cannot see a new job that commits while it runs, and such a job
 * may depend on an old one. That enqueue locks the old job, and a lock leaves its transaction's id in `xmax`. So
 * the first statement locks the jobs. The second sees everything that committed before that lock, and leaves alone
 * any job that someone else has locked since.
 */
export async function deleteUnneeded(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  guard: SQL = sql`true`,
): Promise<number> {
  const { jobs } = tables;
  const locked = await executeJson<{ ids: number[]; locker: string } | null>(
    db,
    sql`
      select case when count(*) = 0 then 'null'
        else json_build_object('ids', json_agg(id), 'locker', pg_current_xact_id()::xid::text)::text
      end as json
      from (select job.id from ${jobs} as job where ${condition} for update skip locked) as locked`,
  );
  if (!locked) return 0;

  // Inside a transaction, the first lock simply still holds.
  return executeJson(
    db,
    sql`
      with unneeded as materialized (
        select job.ctid as address from ${jobs} as job
        where job.id = ${anyOf(locked.ids)} and ${guard}
          and ${locked.locker}::text in (job.xmax::text, pg_current_xact_id()::xid::text)
          and ${notNeeded(tables)}
        for update skip locked
      ),
      deleted as (
        delete from ${jobs} where ctid = any(array(select address from unneeded)) returning 1
      )
      select count(*)::text as json from deleted`,
  );
}
