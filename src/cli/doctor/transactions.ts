// Finds what holds back vacuum: long-running transactions, forgotten prepared transactions and
// stale replication slots.

import { sql } from "drizzle-orm";
import { counted, span } from "../../admin/format.js";
import { readRows } from "../../admin/read.js";
import { millis } from "../../db/sql/params.js";
import { type Check, type CheckContext, type Finding, orElseOk } from "./check.js";

const HARM = "Vacuum cannot remove what jobs have left since, so claims slow down.";
/**
 * A replication slot is stale after this many transactions. Postgres gives no age in time for it.
 */
const STALE_SLOT = 1_000_000;

/** The findings leave out a query's text, since it may hold the app's data. */
export const transactions: Check = async (context) => {
  const findings = [...(await sessions(context)), ...(await leftovers(context))];
  return orElseOk(findings, `No transaction has held back vacuum for ${span(context.tolerance)}.`);
};

async function sessions({ db, tolerance }: CheckContext): Promise<Finding[]> {
  const open = await readRows<{ pid: number; app: string; state: string; age: number | null }>(
    db,
    sql`
      select pid, application_name as app, state,
        ${millis(sql`now() - xact_start`)} as age
      from pg_stat_activity
      where datname = current_database() and pid <> pg_backend_pid() and usesysid is not null
        and (backend_xmin is not null or backend_xid is not null)
        and coalesce(backend_type, 'client backend') = 'client backend'
        and pid not in (select pid from pg_stat_progress_vacuum)
      order by xact_start`,
  );
  const findings = open
    .filter(({ age }) => age !== null && age > tolerance)
    .slice(0, 5)
    .map(
      ({ pid, app, state, age }): Finding => ({
        level: "problem",
        summary: `Process ${pid} (${app ? `"${app}", ` : ""}${state}) has had a transaction open for ${span(age ?? 0)}.`,
        advice: `${HARM} End it, and consider setting idle_in_transaction_session_timeout.`,
        fix: `select pg_terminate_backend(${pid});`,
      }),
    );

  const hidden = open.filter(({ age }) => age === null).length;
  if (hidden === 0) return findings;
  const summary = `This role cannot see the age of ${counted(hidden, "open transaction")}.`;
  return [...findings, { level: "skipped", summary, advice: "Grant it pg_read_all_stats." }];
}

async function leftovers({ db, tolerance }: CheckContext): Promise<Finding[]> {
  const found = await readRows<{ kind: string; name: string; fix: string }>(
    db,
    sql`
      select 'prepared transaction' as kind, gid as name, format('rollback prepared %L;', gid) as fix
      from pg_prepared_xacts
      where database = current_database()
        and ${millis(sql`now() - prepared`)} > ${tolerance}::float8
      union all
      select 'replication slot', slot_name, format('select pg_drop_replication_slot(%L);', slot_name)
      from pg_replication_slots
      where age(xmin) > ${STALE_SLOT}::int`,
  );
  return found.map(({ kind, name, fix }) => ({
    level: "problem",
    summary: `The ${kind} "${name}" holds back vacuum.`,
    advice: `${HARM} If nothing will come back for it, remove it.`,
    fix,
  }));
}
