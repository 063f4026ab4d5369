// Finds tables that have every column but differ from the schema in other ways: types, defaults,
// constraints, triggers or logging. A restore, or a tool that copies tables, can cause that.
import { sql } from "drizzle-orm";
import { getTableConfig, type PgColumn } from "drizzle-orm/pg-core";
import { readRows } from "../../admin/read.js";
import { columnName } from "../../db/columns/app-columns.js";
import type { TableSetup } from "../../setup/catalog.js";
import { ownColumns } from "../../setup/check-setup.js";
import { listed } from "../../setup/problem.js";
import { type Check, type CheckContext, type Finding, oidOf, orElseOk } from "./check.js";

type TableCheck = (context: CheckContext, table: TableSetup) => Promise<Finding[]>;

const ADD_AGAIN = "Add it again, as your migration has it.";

export const tables: Check = async (context) => {
  const findings: Finding[] = [];
  for (const check of [unlogged, changedColumns, missingConstraints, disabledTriggers]) {
    for (const table of context.setup.tables) findings.push(...(await check(context, table)));
  }
  return orElseOk(findings, "Column types, defaults and constraints are as your schema has them.");
};

const unlogged: TableCheck = async (context, { name, declared }) => {
  const found = await readRows(
    context.db,
    sql`select 1 from pg_class where oid = ${oidOf(context, declared)} and relpersistence = 'u'`,
  );
  return found.map(() => ({
    level: "problem",
    summary: `The table ${name} is unlogged, so a crash or a failover empties it.`,
    advice: "Make it logged, which locks it while it is rewritten.",
    fix: `alter table ${name} set logged;`,
  }));
};

const changedColumns: TableCheck = async (context, { name, declared }) => {
  const found = await readRows<{ name: string; type: string; defaulted: boolean }>(
    context.db,
    sql`
      select attname as name, format_type(atttypid, atttypmod) as type, atthasdef as defaulted
      from pg_attribute where attrelid = ${oidOf(context, declared)}`,
  );
  // Drizzle 1.0 gives an array column the type of its elements.
  const element = (type: string): string => type.replace("[]", "");
  const changes = ownColumns(context.tables, declared).flatMap((column) => {
    const { type, defaulted } = found.find((it) => it.name === column.name) ?? {};
    if (type === undefined) return [];
    const wanted = column.getSQLType();
    if (element(type) !== element(wanted)) return `${column.name} is ${type} and not ${wanted}`;
    return column.default !== undefined && !defaulted ? `${column.name} has no default` : [];
  });
  if (changes.length === 0) return [];
  const advice = "Alter the table to be as your migration made it.";
  return [{ level: "problem", summary: `In ${name}, ${listed(changes)}.`, advice }];
};

const missingConstraints: TableCheck = async (context, { name, declared }) => {
  const found = await readRows<{ name: string; columns: string; onDelete: string | null }>(
    context.db,
    sql`
      select conname as name,
        case confdeltype when 'c' then 'cascade' when 'n' then 'set null' end as "onDelete", (
        select string_agg(attname, ', ' order by array_position(conkey, attnum)) from pg_attribute
        where contype = 'f' and attrelid = conrelid and attnum = any(conkey)
      ) as columns
      from pg_constraint where conrelid = ${oidOf(context, declared)}`,
  );
  const { foreignKeys, checks } = getTableConfig(declared);
  // Only the app's own columns can be renamed by Drizzle's `casing`.
  const sqlName = (column: PgColumn): string =>
    declared === context.tables.jobs ? columnName(context.db, column) : column.name;

  const findings: Finding[] = [];
  // Foreign keys are matched by their columns, since the two versions of drizzle-kit name them
  // differently.
  for (const key of foreignKeys) {
    const columns = key.reference().columns.map(sqlName).join(", ");
    const action = key.onDelete === "cascade" || key.onDelete === "set null" ? key.onDelete : null;
    if (found.some((it) => it.columns === columns && (!action || it.onDelete === action))) continue;
    findings.push({
      level: "problem",
      summary: `The table ${name} lacks its foreign key on ${columns}${action ? `, with ON DELETE ${action.toUpperCase()}` : ""}.`,
      advice: `${ADD_AGAIN} First mend any rows that point at nothing.`,
    });
  }
  for (const check of checks) {
    if (found.some((it) => it.name === check.name)) continue;
    const summary = `The table ${name} lacks the check ${check.name}.`;
    findings.push({ level: "warning", summary, advice: ADD_AGAIN });
  }
  return findings;
};

/**
 * A foreign key works through triggers on both of its tables, and a data load often disables all
 * triggers.
 */
const disabledTriggers: TableCheck = async (context, { name, declared }) => {
  const found = await readRows<{ table: string }>(
    context.db,
    sql`
      select distinct tgrelid::regclass::text as table
      from pg_trigger join pg_constraint on pg_constraint.oid = tgconstraint
      where conrelid = ${oidOf(context, declared)} and contype = 'f' and tgenabled in ('D', 'R')
      order by 1`,
  );
  return found.map(({ table }) => ({
    level: "problem",
    summary: `Triggers are disabled on ${table}, so a foreign key of ${name} does not hold.`,
    advice: "Enable them, as a superuser.",
    fix: `alter table ${table} enable trigger all;`,
  }));
};
