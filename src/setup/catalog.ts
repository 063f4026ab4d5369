// Reads how the queue's tables are set up, in one statement: grants, policies, indexes and
// sequences. It reads only Postgres's catalogs, which every role may read, so it also works for a
// role that has no access to the tables themselves.
import { type SQL, sql } from "drizzle-orm";
import { getTableConfig, type PgTable } from "drizzle-orm/pg-core";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { ROLES, type Role, type Tables } from "../schema/tables.js";

export type Command = "select" | "insert" | "update" | "delete";

/** Names of roles, schemas, tables and sequences are quoted where SQL needs it. */
export interface Setup {
  /** The role that the statement ran as. */
  role: string;
  session: Session;
  /** Those of the queue's tables that exist. */
  tables: TableSetup[];
}

/** What decides whether a worker can cancel its own statements. */
export interface Session {
  /**
   * `loginRole` is the role that logged in, if Postgres reveals it, and `user` is `session_user`.
   * They differ only after `SET SESSION AUTHORIZATION`.
   */
  loginRole: string | null;
  user: string;
  /** The functions and views that a cancel needs, and that the role may not use. */
  lacks: string[];
  /** Milliseconds. */
  deadlockTimeout: number;
}

export interface TableSetup {
  /** The table as the app's schema declares it. All the rest is what the database has. */
  declared: PgTable;
  /** The commands that a worker runs on the table. There may be none. */
  needs: Command[];
  oid: number;
  /** The table's name, qualified with its schema. */
  name: string;
  schema: string;
  mayUseSchema: boolean;
  granted: Command[];
  rowSecurity: boolean;
  /** False if row security is off, or if this role is exempt from it, as the table's owner is. */
  rowSecurityApplies: boolean;
  policies: Policy[];
  outsiders: Outsider[];
  indexes: Index[];
  /** Null if the table has no `id`. */
  id: Id | null;
}

export interface Policy {
  name: string;
  command: Command | "all";
  permissive: boolean;
  appliesToRole: boolean;
  appliesToPublic: boolean;
  /** Whether its USING is plainly `true`. Null if it has none. */
  readsAll: boolean | null;
  /** Whether its WITH CHECK is plainly `true`. If there is none, Postgres applies the USING. */
  writesAll: boolean | null;
}

/** A role that anonymous or public requests run as, and that has some grant on the table. */
export interface Outsider {
  role: string;
  /** The role that has the grant: `role` itself, or a role of which it is a member. */
  through: string;
  granted: (Command | "truncate")[];
  /** True if row security would not apply to the role. */
  exempt: boolean;
  /** The names of the policies that apply to the role. */
  policies: string[];
}

export interface Index {
  name: string;
  /** The index's name, quoted and qualified with its schema. */
  quoted: string;
  valid: boolean;
  unique: boolean;
  primary: boolean;
}

export interface Id {
  identity: boolean;
  hasDefault: boolean;
  sequence: { name: string; mayUse: boolean; maySelect: boolean } | null;
}

const EVERY_COMMAND: Command[] = ["select", "insert", "update", "delete"];

/** What a worker does to each table, as in the grants of docs/deployment.md. */
const WORKER_NEEDS: Record<Role, Command[]> = {
  jobs: EVERY_COMMAND,
  jobAttempts: ["select", "insert"],
  jobLimits: EVERY_COMMAND,
  jobSchedules: EVERY_COMMAND,
  jobSteps: EVERY_COMMAND,
  jobMessages: ["select", "insert", "delete"],
  jobChunks: ["select", "insert", "delete"],
  // A worker changes no row of this table, but Postgres asks for `update` in order to lock one.
  jobParks: EVERY_COMMAND,
  jobWorkers: EVERY_COMMAND,
  jobReceipts: [],
};

export function allTables(tables: Tables): PgTable[] {
  return ROLES.map((role) => tables[role]);
}

/** The tables that a worker uses. Its role may be shut out of the others. */
export function workerTables(tables: Tables): PgTable[] {
  return ROLES.filter((role) => WORKER_NEEDS[role].length > 0).map((role) => tables[role]);
}

export async function readSetup(db: Handle, tables: Tables): Promise<Setup> {
  const oids = allTables(tables).map((table, place) => sql`(${place}::int, ${findTable(table)})`);
  type Row = Omit<Setup, "tables"> & { found: Record<number, TableSetup> };
  const { role, session, found } = await executeJson<Row>(
    db,
    sql`
      with outsider as materialized (${OUTSIDE_ROLES})
      select json_build_object(
        'role', quote_ident(current_user),
        'session', ${SESSION},
        'found', coalesce(json_object_agg(wanted.place, ${TABLE}), '{}')
      )::text as json
      from (values ${sql.join(oids, sql`, `)}) as wanted(place, oid)
      join pg_class as class on class.oid = wanted.oid`,
  );
  return {
    role,
    session,
    tables: ROLES.flatMap((key, place) =>
      found[place] ? { ...found[place], declared: tables[key], needs: WORKER_NEEDS[key] } : [],
    ),
  };
}

/**
 * A table's oid, or null. Postgres skips a schema on the search path that the role may not use, so
 * the tables in it seem not to exist. This finds them anyway, so that the error can advise a grant
 * and not a migration.
 */
function findTable(table: PgTable): SQL {
  const { name, schema } = getTableConfig(table);
  const inSchemas = (schemas: SQL): SQL => sql`(
    select min(class.oid)
    from pg_class as class join pg_namespace as namespace on namespace.oid = relnamespace
    where relname = ${name}::name and nspname = any(${schemas})
  )`;
  if (schema) return inSchemas(sql`array[${schema}::name]`);
  const searchPath = sql`regexp_split_to_array(replace(current_setting('search_path'), '"', ''), ', *')`;
  return sql`coalesce(to_regclass(quote_ident(${name}::text))::oid, ${inSchemas(searchPath)})`;
}

// This calls the functions behind pg_stat_activity and pg_settings, because access to those views
// may have been revoked.
const SESSION: SQL = sql`json_build_object(
  'loginRole', (select usesysid::regrole::text from pg_stat_get_activity(pg_backend_pid())),
  'user', quote_ident(session_user),
  'lacks', array(
    select name from unnest(array['pg_cancel_backend(integer)', 'pg_blocking_pids(integer)']) as name
    where not has_function_privilege(name, 'execute')
    union all
    select 'pg_locks' where not has_table_privilege('pg_catalog.pg_locks', 'select')
  ),
  'deadlockTimeout', (1000 * extract(epoch from current_setting('deadlock_timeout')::interval))::int
)`;

// The roles under which the data APIs of Supabase and Neon run a stranger's request, each with
// every role that it is a member of. To Postgres's privilege functions, "public" means all roles.
const OUTSIDE_ROLES: SQL = sql`
  select 'public'::name as role, 'public'::name as through, null::oid as oid, false as bypasses
  union all
  select api.rolname, held.rolname, held.oid, held.rolsuper or held.rolbypassrls
  from pg_roles as api
  join pg_roles as held on pg_has_role(api.oid, held.oid, 'member')
  where api.rolname in ('anon', 'anonymous', 'authenticated')`;

// The parts below describe the row of pg_class that is named `class`.

const OUTSIDERS: SQL = sql`
  select role, through, granted, bypasses or coalesce(
    pg_has_role(outsider.oid, class.relowner, 'usage') and not class.relforcerowsecurity, false
  ) as exempt,
  array(
    select polname from pg_policy where polrelid = class.oid and ${appliesTo(sql`outsider.oid`)}
  ) as policies
  from outsider,
  array_remove(array[
    case when has_any_column_privilege(through, class.oid, 'select') then 'select' end,
    case when has_any_column_privilege(through, class.oid, 'insert') then 'insert' end,
    case when has_any_column_privilege(through, class.oid, 'update') then 'update' end,
    case when has_table_privilege(through, class.oid, 'delete') then 'delete' end,
    case when has_table_privilege(through, class.oid, 'truncate') then 'truncate' end
  ], null) as granted
  where granted <> '{}' and has_schema_privilege(through, class.relnamespace, 'usage')
  order by role, through`;

const POLICIES: SQL = sql`
  select polname as name, polpermissive as permissive,
    case polcmd when 'r' then 'select' when 'a' then 'insert' when 'w' then 'update'
      when 'd' then 'delete' else 'all' end as command,
    0 = any(polroles) as "appliesToPublic",
    ${appliesTo(sql`current_user`)} as "appliesToRole",
    pg_get_expr(polqual, polrelid) = 'true' as "readsAll",
    pg_get_expr(coalesce(polwithcheck, polqual), polrelid) = 'true' as "writesAll"
  from pg_policy
  where polrelid = class.oid`;

const INDEXES: SQL = sql`
  select index.relname as name, ${fullName(sql`index`)} as quoted,
    indisvalid as valid, indisunique as unique, indisprimary as primary
  from pg_index join pg_class as index on index.oid = indexrelid
  where indrelid = class.oid`;

// This avoids `pg_get_serial_sequence`, which fails for a role that may not use the schema.
const ID: SQL = sql`
  select json_build_object('identity', attidentity <> '', 'hasDefault', atthasdef, 'sequence', (
    select json_build_object(
      'name', ${fullName(sql`sequence`)},
      'mayUse', has_sequence_privilege(sequence.oid, 'usage, update'),
      'maySelect', has_sequence_privilege(sequence.oid, 'select')
    )
    from pg_depend join pg_class as sequence on sequence.oid = objid and sequence.relkind = 'S'
    where classid = 'pg_class'::regclass and refclassid = 'pg_class'::regclass
      and refobjid = attrelid and refobjsubid = attnum
    order by deptype = 'i' desc
    limit 1
  ))
  from pg_attribute
  where attrelid = class.oid and attname = 'id'`;

const TABLE: SQL = sql`json_build_object(
  'oid', class.oid::bigint,
  'name', ${fullName(sql`class`)},
  'schema', class.relnamespace::regnamespace::text,
  'mayUseSchema', has_schema_privilege(class.relnamespace, 'usage'),
  'granted', array(
    select command from unnest(array['select', 'insert', 'update', 'delete']) as command
    where has_table_privilege(class.oid, command)
  ),
  'rowSecurity', class.relrowsecurity,
  'rowSecurityApplies', row_security_active(class.oid),
  'policies', ${asJsonArray(POLICIES)},
  'outsiders', ${asJsonArray(OUTSIDERS)},
  'indexes', ${asJsonArray(INDEXES)},
  'id', (${ID})
)`;

/** True if a row of pg_policy names this role, a role whose rights it inherits, or PUBLIC (0). */
function appliesTo(role: SQL): SQL {
  return sql`exists (
    select from unnest(polroles) as named
    where case when named = 0 then true else pg_has_role(${role}, named, 'usage') end
  )`;
}

function fullName(relation: SQL): SQL {
  return sql`${relation}.relnamespace::regnamespace::text || '.' || quote_ident(${relation}.relname)`;
}

function asJsonArray(query: SQL): SQL {
  return sql`(select coalesce(json_agg(found), '[]') from (${query}) as found)`;
}
