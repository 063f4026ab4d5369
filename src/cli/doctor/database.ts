// Finds settings of the whole database that stop or harm a queue, such as being read-only. A
// failover or a move to another server can leave those behind.
import { sql } from "drizzle-orm";
import { readRows } from "../../admin/read.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { type Check, type Finding, orElseOk } from "./check.js";

interface State {
  name: string;
  readOnly: boolean;
  replicaRole: boolean;
  awaitsStandby: boolean;
  encoding: string;
  /** The version of the sort order that the indexes were built with. Postgres 14 keeps none. */
  collation: string | null;
}

const STANDBY: Finding = {
  level: "problem",
  summary: "This server is a standby, so it is read-only: no job can be added or claimed.",
  advice: "Connect to the primary. If this server is to take its place, promote it.",
};

export function isStandby(db: Handle): Promise<boolean> {
  return executeJson(db, sql`select pg_is_in_recovery()::text as json`);
}

export const database: Check = async ({ db }) => {
  if (await isStandby(db)) return [STANDBY];
  const [state] = await readRows<State>(
    db,
    sql`
      select quote_ident(datname) as name, pg_encoding_to_char(encoding) as encoding,
        current_setting('transaction_read_only')::boolean as "readOnly",
        current_setting('session_replication_role') = 'replica' as "replicaRole",
        current_setting('synchronous_standby_names') <> ''
          and current_setting('synchronous_commit') not in ('off', 'local')
          and not exists (select from pg_stat_replication) as "awaitsStandby",
        to_jsonb(pg_database) ->> 'datcollversion' as collation
      from pg_database
      where datname = current_database()`,
  );
  const findings = state ? [...badSettings(state), ...(await changedCollation(db, state))] : [];
  return orElseOk(findings, "The database takes writes, and any text.");
};

function badSettings({ name, readOnly, replicaRole, awaitsStandby, encoding }: State): Finding[] {
  const elsewhere = "or wherever else it is set: the role, the server or the connection string.";
  const findings: Finding[] = [];
  if (readOnly) {
    findings.push({
      level: "problem",
      summary: "The database is read-only, so no job can be added or claimed.",
      advice: `Some hosts do this when the disk is full. Turn default_transaction_read_only off for the database, ${elsewhere}`,
      fix: `begin read write; alter database ${name} reset default_transaction_read_only; commit;`,
    });
  }
  if (replicaRole) {
    findings.push({
      level: "problem",
      summary: "session_replication_role is `replica`, so foreign keys neither check nor cascade.",
      advice: `A data load may have left it so. Reset it for the database, ${elsewhere}`,
      fix: `alter database ${name} reset session_replication_role;`,
    });
  }
  if (awaitsStandby) {
    findings.push({
      level: "problem",
      summary: "Commits wait for a synchronous standby, and none is connected.",
      advice: "Bring a standby back, or empty synchronous_standby_names.",
    });
  }
  if (encoding !== "UTF8") {
    findings.push({
      level: "warning",
      summary: `The database's encoding is ${encoding}, so a payload or result with other characters can be refused.`,
      advice: "An encoding cannot be changed. Dump the database, and restore it into a UTF8 one.",
    });
  }
  return findings;
}

/**
 * Finds a changed collation. On another operating system the same text can sort differently, and an
 * index that was built before the move then misses rows.
 */
async function changedCollation(db: Handle, { name, collation }: State): Promise<Finding[]> {
  if (collation === null) return [];
  const changed = await readRows<{ actual: string }>(
    db,
    sql`
      select actual from pg_database, pg_database_collation_actual_version(oid) as actual
      where datname = current_database() and actual <> datcollversion`,
  );
  return changed.map(({ actual }) => ({
    level: "warning",
    summary: `Indexes were built for collation version ${collation}, and this server has ${actual}. They may miss names and keys.`,
    advice: "Rebuild the database's indexes, then record the new version.",
    fix: `reindex database concurrently ${name}; alter database ${name} refresh collation version;`,
  }));
}
