// Sorts the statements of one migration into steps. It goes only by each statement's kind and
// table, and knows no index or column by name, so it works for any release's migration.
import { BUILD_PREFIX, type Catalog, type QueueTable } from "./catalog.js";
import { identifier } from "./connection.js";
import { match, parseName, type Statement } from "./statements.js";

export interface Build {
  table: QueueTable;
  /** What the index will be called, and what it is called until then. */
  name: string;
  interimName: string;
  sql: string;
}

/** Each list of statements is one transaction. The steps are in the order in which they run. */
export interface Plan {
  /** New columns, for one table at a time. Workers lock tables in any order, so a step that held two could deadlock. */
  columns: Statement[][];
  /** New and changed indexes, which are built beside the old ones. */
  builds: Build[];
  /**
   * Drops the old indexes and renames the new ones, for one table at a time. Both happen in one
   * transaction, so a query always has one or the other.
   */
  swaps: Statement[][];
  /**
   * New tables of the queue. They come this late because workers of the new release can start as
   * soon as these exist.
   */
  newTables: Statement[];
  /** All other statements, which include all those on the app's own tables. */
  rest: Statement[];
  /** False if a statement of `rest` may have to run before one of the steps above. */
  mayReorder: boolean;
  /**
   * All statements except the builds and swaps, in the file's order, for when `mayReorder` is
   * false.
   */
  inFileOrder: Statement[];
}

export function planOf(statements: Statement[], catalog: Catalog): Plan {
  const columns = new Map<QueueTable, Statement[]>();
  const swaps = new Map<QueueTable, Statement[]>();
  const builds: Build[] = [];
  const newTables: Statement[] = [];
  const rest: Statement[] = [];
  const inFileOrder: Statement[] = [];
  let mayReorder = true;
  let isPastBarrier = false;

  for (const statement of statements) {
    const { sql, key } = statement;
    const table = tableOf(sql, catalog);
    const [created, dropped] = [match("createIndex", sql), match("dropIndex", sql)];

    if (table?.exists && dropped) {
      addTo(swaps, table, { key, sql: `drop index ${dropped.index}` });
    } else if (table?.exists && created) {
      const { name } = parseName(created.index);
      const interimName = BUILD_PREFIX + key;
      const build = `create ${created.unique ?? ""}index concurrently ${interimName} on ${table.quoted}${created.definition}`;
      builds.push({ table, name, interimName, sql: build });
      // With IF NOT EXISTS, an index of that name was built by hand, and may be invalid.
      if (created.optional && table.indexes.some((index) => index.name === name)) {
        addTo(swaps, table, { key, sql: `drop index if exists ${identifier(table.schema, name)}` });
      }
      const interim = identifier(table.schema, interimName);
      addTo(swaps, table, { key, sql: `alter index ${interim} rename to ${created.index}` });
    } else if (table && (!table.exists || match("addColumn", sql))) {
      if (table.exists) addTo(columns, table, statement);
      else newTables.push(statement);
      inFileOrder.push(statement);
    } else {
      const kept = { key, sql: adapted(sql, table) };
      rest.push(kept);
      inFileOrder.push(kept);
      isPastBarrier ||= isBarrier(sql, catalog);
      continue;
    }
    if (isPastBarrier) mayReorder = false;
  }

  return {
    columns: [...columns.values()],
    builds,
    swaps: [...swaps.values()],
    ...{ newTables, rest, mayReorder, inFileOrder },
  };
}

function adapted(sql: string, table: QueueTable | undefined): string {
  if (table && match("addCheckedConstraint", sql)) return `${sql} not valid`;
  // The index may be gone already, if an earlier step has dropped its column.
  const dropped = match("dropIndex", sql);
  return dropped ? sql.replace(/^drop\s+index\s+(?!if\s|concurrently\s)/i, "$&if exists ") : sql;
}

/** The constraints that a plan adds as NOT VALID, which are then checked while the table is in use. */
export function constraintsToValidate(
  statements: Statement[],
  catalog: Catalog,
): { table: QueueTable; name: string }[] {
  return statements.flatMap(({ sql }) => {
    const [table, added] = [tableOf(sql, catalog), match("addCheckedConstraint", sql)];
    return table?.exists && added ? { table, name: parseName(added.constraint).name } : [];
  });
}

/** The queue's table that a statement changes, if it changes one. */
function tableOf(sql: string, catalog: Catalog): QueueTable | undefined {
  const dropped = match("dropIndex", sql);
  if (dropped) return catalog.tableOfIndex(parseName(dropped.index));
  const defined = match("createIndex", sql) ?? match("defineTable", sql);
  return defined && catalog.table(parseName(defined.table));
}

const GENERATED =
  /^(create|alter|drop)\s+(table|(unique\s+)?index|type|schema|sequence|(materialized\s+)?view|policy|role)\b/i;

/**
 * True if moving a later statement ahead of this one could silently do harm. That holds for a
 * rename or a change of rows in the queue's tables, for a foreign key that must be dropped before
 * its index, and for what people add by hand, such as SET ROLE.
 */
function isBarrier(sql: string, catalog: Catalog): boolean {
  const namesQueue = catalog.tables.some(({ name }) =>
    sql.toLowerCase().includes(name.toLowerCase()),
  );
  if (GENERATED.test(sql)) return namesQueue && /\s(rename|drop\s+constraint)\s/i.test(sql);
  return namesQueue || !/^(insert|update|delete)\b/i.test(sql);
}

function addTo(steps: Map<QueueTable, Statement[]>, table: QueueTable, statement: Statement): void {
  steps.set(table, [...(steps.get(table) ?? []), statement]);
}
