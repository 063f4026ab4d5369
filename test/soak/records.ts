// The database's own record of what happened, which the workloads' invariants read.
import { type SQL, sql } from "drizzle-orm";
import type { Tx } from "./workload.js";

// A row is numbered before its commit, so whatever saw that commit gets a higher number.
export const RECORDS = `
  create table effects (n bigserial, job_id bigint not null, kind text not null);
  create table changes (n bigserial, job_id bigint not null, was text, became text, at timestamptz);
  create function record_change() returns trigger language plpgsql as $$ begin
    if old.status is distinct from new.status then
      insert into changes (job_id, was, became, at)
      values (new.id, old.status, new.status, statement_timestamp());
    end if;
    return null;
  end $$;
  create trigger record_change after insert or update on jobs
  for each row when (new.name <> 'credit') execute function record_change()`;

export async function recordEffect(tx: Tx, jobId: number, kind = "done") {
  await tx.execute(sql`insert into effects (job_id, kind) values (${jobId}, ${kind})`);
}

/** The jobs of a name that have not had this effect exactly once. */
export function notOnce(name: string, kind = "done") {
  return sql`
    select from jobs left join effects on job_id = jobs.id and kind = ${kind}
    where name = ${name} group by jobs.id having count(n) <> 1`;
}

/** The jobs of these names that do not have one `follower` if they have this status, and none otherwise. */
export function wronglyFollowed(names: string[], status: string, follower: string) {
  return sql`
    select from jobs
    left join (select depends_on[1] as id, count(*) from jobs where name = ${follower} group by 1) as followed
      using (id)
    where name in ${names} and coalesce(count, 0) <> (status = ${status})::int`;
}

/** The moments at which more than `most` jobs of these names with one `key` were in these statuses. */
export function tooMany(
  names: string | string[],
  key: SQL,
  most: number,
  statuses = ["processing"],
) {
  const within = (column: SQL) => sql`coalesce(${column} in ${statuses}, false)::int`;
  return sql`
    select from (
      select sum(${within(sql`became`)} - ${within(sql`was`)})
        over (partition by ${key} order by n) as level
      from changes join jobs on jobs.id = job_id
      where name in ${[names].flat()}
    ) as moments
    where level > ${most}`;
}
