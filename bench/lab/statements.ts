import type { Lab } from "./lab.js";

// These are read from another database, where nothing is counted.

export async function resetStatements(lab: Lab): Promise<void> {
  await lab.query("select pg_stat_statements_reset()");
}

/** The `settings` of a run whose statements are counted. */
export const COUNTED = { "pg_stat_statements.track": "top" };

/** All statements, or those whose text matches a regular expression. */
export async function countStatements(lab: Lab, pattern = ""): Promise<number> {
  const [{ calls }] = await lab.query(
    `select sum(calls) as calls from pg_stat_statements where query ~ '${pattern}'`,
  );
  return Number(calls);
}

export async function countBuffers(lab: Lab): Promise<number> {
  const [{ buffers }] = await lab.query(
    "select sum(shared_blks_hit + shared_blks_read) as buffers from pg_stat_statements",
  );
  return Number(buffers);
}

export async function printStatements(lab: Lab): Promise<void> {
  const rows = await lab.query(`
    select calls::int, round(total_plan_time)::int as "plan ms",
      round(total_exec_time)::int as "run ms", rows::int,
      (shared_blks_hit + shared_blks_read)::float8 as buffers,
      round(wal_bytes / 1e6)::int as "WAL MB",
      left(trim(regexp_replace(query, '\\s+', ' ', 'g')), 70) as statement
    from pg_stat_statements
    order by total_plan_time + total_exec_time desc
    limit 12`);
  console.table(rows);
}
