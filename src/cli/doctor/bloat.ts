// Finds bloat: dead rows that vacuum has not removed, and tables or indexes that are mostly empty
// space. Every job leaves dead rows, so a queue bloats quickly if autovacuum falls behind.

import { type SQL, sql } from "drizzle-orm";
import { counted } from "../../admin/format.js";
import { readRows } from "../../admin/read.js";
import { anyOf } from "../../db/sql/params.js";
import { listed } from "../../setup/problem.js";
import { type Check, type CheckContext, type Finding, orElseOk } from "./check.js";

const MANY_DEAD_ROWS = 50_000;
/** Smaller tables and indexes are not worth rebuilding. */
const LARGE = 16 * 2 ** 20;
/** A table or index counts as mostly empty if it is this many times the size of its rows. */
const SPARSE = 10;
/** The assumed bytes of an index entry, which is generous for the queue's indexes. */
const INDEX_ENTRY = 100;

/** This goes by Postgres's own statistics, so it reads none of the tables. */
export const bloat: Check = async (context) => {
  const findings = [...(await deadRows(context)), ...(await emptySpace(context))];
  return orElseOk(findings, "The tables have few dead rows and little empty space.");
};

/** The oids of the queue's tables, for the right side of `oid = …`. */
function anyTable({ setup }: CheckContext): SQL {
  return anyOf(setup.tables.map(({ oid }) => oid));
}

async function deadRows(context: CheckContext): Promise<Finding[]> {
  const tables = await readRows<{ name: string; live: number; dead: number; vacuumed: boolean }>(
    context.db,
    sql`
      select relid::regclass::text as name, n_live_tup as live, n_dead_tup as dead,
        current_setting('autovacuum')::boolean and not exists (
          select from pg_options_to_table(reloptions)
          where case when option_name = 'autovacuum_enabled' then not option_value::boolean end
        ) as vacuumed
      from pg_stat_all_tables join pg_class on oid = relid
      where relid::bigint = ${anyTable(context)}
      order by 1`,
  );
  const findings: Finding[] = [];
  // The server's own setting holds for every table, so one finding names them all.
  const unvacuumed = tables.filter(({ vacuumed }) => !vacuumed).map(({ name }) => name);
  if (unvacuumed.length > 0) {
    findings.push({
      level: "problem",
      summary: `Autovacuum is off for ${listed(unvacuumed)}, where the queue leaves dead rows behind.`,
      advice: "Turn it on, for each table and for the server.",
      fix: unvacuumed.map((name) => `alter table ${name} reset (autovacuum_enabled);`).join(" "),
    });
  }
  for (const { name, live, dead } of tables) {
    if (dead < MANY_DEAD_ROWS || dead <= live / 10) continue;
    findings.push({
      level: "warning",
      summary: `The table ${name} has ${counted(dead, "dead row")} beside ${counted(live, "live one")}.`,
      advice:
        "End any long transaction, then vacuum. If this comes back, have autovacuum run sooner, " +
        'as under "Autovacuum" in docs/deployment.md.',
      fix: `vacuum (analyze, index_cleanup on) ${name};`,
    });
  }
  return findings;
}

async function emptySpace(context: CheckContext): Promise<Finding[]> {
  const ours = anyTable(context);
  // `relpages` and `reltuples` are from one moment: the last vacuum or analyze.
  const sparse = await readRows<{ name: string; size: string; rows: number; index: boolean }>(
    context.db,
    sql`
      select class.oid::regclass::text as name, pg_size_pretty(bytes) as size,
        reltuples::bigint as rows, relkind = 'i' as index
      from pg_class as class
      join pg_namespace as namespace on namespace.oid = relnamespace,
      lateral (select relpages * current_setting('block_size')::bigint as bytes) as size
      where (class.oid::bigint = ${ours} or class.oid in (select indexrelid from pg_index where indrelid::bigint = ${ours}))
        and (relkind = 'r' or relam = (select oid from pg_am where amname = 'btree'))
        and reltuples >= 0 and bytes >= ${LARGE}::int
        and bytes > ${SPARSE}::int * reltuples * case when relkind = 'i' then ${INDEX_ENTRY}::int else (
          select sum(avg_width * (1 - null_frac)) + 32 from pg_stats
          where schemaname = nspname and tablename = relname
        ) end`,
  );
  return sparse.map(({ name, size, rows, index }) => ({
    level: "warning",
    summary: `The ${index ? "index" : "table"} ${name} takes ${size} for about ${counted(rows, "row")}.`,
    advice: index
      ? "New rows will reuse the space. To get it back, rebuild the index, which blocks nothing."
      : "New rows will reuse the space. To get it back, use pg_repack, or this, which locks the table.",
    fix: index ? `reindex index concurrently ${name};` : `vacuum full ${name};`,
  }));
}
