// Runs the steps of one migration. A step is one transaction, or one index build. The process may
// die between any two steps or during one, and the next run continues from there.

import { sqlState } from "../../db/query-error.js";
import { literal } from "../../db/sql/params.js";
import { CliError, FAILED } from "../errors.js";
import { note, printable } from "../output/terminal.js";
import { BUILD_PREFIX, Catalog } from "./catalog.js";
import { type Connection, identifier } from "./connection.js";
import type { Journal, Migration } from "./journal.js";
import { runBesideApp, transact } from "./locks.js";
import { type Build, constraintsToValidate, type Plan, planOf } from "./plan.js";
import type { Statement } from "./statements.js";

/** The SQLSTATEs for a table, column, type, function or schema that is unknown, or whose name is taken. */
const WRONG_NAME = /^(427|42P0[17]|42883|3F000)/;

export async function applyMigration(
  connection: Connection,
  journal: Journal,
  migration: Migration,
): Promise<void> {
  const replan = async (): Promise<Plan> => {
    const done = await journal.done();
    const left = migration.statements.filter(({ key }) => !done.has(key));
    return planOf(left, await Catalog.read(connection));
  };
  const commit = async (step: Statement[]): Promise<void> => {
    if (step.length > 0) await transact(connection, step, journal.noting(step));
  };
  const changeQueue = async ({ columns, builds, swaps, newTables }: Plan): Promise<void> => {
    for (const step of columns) await commit(step);
    for (const build of builds) await buildIndex(connection, build);
    for (const step of swaps) await commit(step);
    await commit(newTables);
  };
  // The queue's steps may need something that the app's statements create, such as the enum of a
  // new column on `jobs`. This then returns false, and the file's own order is used.
  const changeQueueFirst = (plan: Plan): Promise<boolean> =>
    changeQueue(plan).then(
      () => true,
      (error) => (WRONG_NAME.test(sqlState(error) ?? "") ? false : Promise.reject(error)),
    );

  try {
    const constraints = constraintsToValidate(migration.statements, await Catalog.read(connection));
    const plan = await replan();
    if (!(plan.mayReorder && (await changeQueueFirst(plan)))) {
      await commit((await replan()).inFileOrder);
      await changeQueue(await replan());
    }

    if (constraints.length > 0) await commit((await replan()).rest);
    for (const { table, name } of constraints) await validate(connection, table.quoted, name);
    const { rest } = await replan();
    await transact(connection, rest, [migration.entry, journal.forgetting]);
  } catch (error) {
    const { message, detail, details = [] } = error as CliError & { detail?: string };
    throw new CliError(`Could not apply ${migration.name}: ${message}`, FAILED, [
      ...(detail ? [detail] : details),
      "Mend the cause, and run this command again. It goes on where it stopped.",
    ]);
  }
}

async function buildIndex(connection: Connection, build: Build): Promise<void> {
  const { table, name, interimName, sql } = build;
  const earlier = table.indexes.find((index) => index.name === interimName);
  if (earlier?.valid) return;

  note(printable(`Building the index ${name}.`));
  if (earlier) await dropIndex(connection, table.schema, interimName);
  await runBesideApp(connection, sql).catch(async (error) => {
    // A failed build leaves an invalid index, which every write would still have to update.
    await dropIndex(connection, table.schema, interimName).catch(() => {});
    throw error;
  });
}

function dropIndex(connection: Connection, schema: string, name: string): Promise<void> {
  return runBesideApp(connection, `drop index concurrently if exists ${identifier(schema, name)}`);
}

async function validate(connection: Connection, table: string, name: string): Promise<void> {
  const unchecked = await connection(`
    select 1 from pg_constraint
    where conrelid = to_regclass(${literal(table)}) and conname = ${literal(name)}::name and not convalidated`);
  if (unchecked.length === 0) return;
  note(printable(`Checking the constraint ${name}.`));
  await runBesideApp(connection, `alter table ${table} validate constraint ${identifier(name)}`);
}

/** Removes what an interrupted run has left of a migration that was then edited, or applied by drizzle-kit. */
export async function removeLeftovers(connection: Connection, journal: Journal): Promise<void> {
  for (const { schema, indexes } of (await Catalog.read(connection)).tables) {
    for (const { name } of indexes) {
      if (name.startsWith(BUILD_PREFIX)) await dropIndex(connection, schema, name);
    }
  }
  await connection(journal.forgetting);
}
