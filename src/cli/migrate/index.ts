// `drizzle-jobs migrate` does what `drizzle-kit migrate` does, from the same config, files and journal,
// while the app and its workers keep running.
//
// drizzle-kit runs all pending files in one transaction. That holds a lock on `jobs` until the last index is
// built, and it takes its locks on several tables in an order that can deadlock with a worker's. This command
// takes the statements on the queue's tables out of each file, and runs them in short steps.
//
// - config.ts reads drizzle-kit's config, and connection.ts connects as drizzle-kit would.
// - journal.ts says which files are pending, and which steps of an interrupted one are done.
// - statements.ts splits a file, and plan.ts sorts its statements into steps, by what catalog.ts finds.
// - apply.ts runs the steps, and locks.ts keeps each of them from holding up the app.
import { Console } from "node:console";
import type { Command } from "commander";
import { note, print, printable, toJson } from "../output/terminal.js";
import { applyMigration, removeLeftovers } from "./apply.js";
import { readKitConfig } from "./config.js";
import { connect } from "./connection.js";
import { Journal } from "./journal.js";
import { excludeOtherRuns } from "./locks.js";

export function addMigrate(program: Command): void {
  program
    .command("migrate")
    .description("apply drizzle-kit's pending migrations without holding up the app")
    .addHelpText("after", "\nIt reads drizzle.config.ts, so here --config names that file.")
    .action(async (_flags, command: Command) => {
      const { config: file, json } = command.optsWithGlobals();
      globalThis.console = new Console(process.stderr);
      const applied = await migrate(file);
      const count = applied === 1 ? "1 migration" : `${applied} migrations`;
      const summary = applied === 0 ? "No migration is pending." : `Applied ${count}.`;
      print(json ? toJson({ applied }) : summary);
    });
}

/** Gives the number of migrations that it applied. The end of the process closes the connections. */
async function migrate(configFile: string | undefined): Promise<number> {
  const config = await readKitConfig(configFile);
  const connection = await excludeOtherRuns(() => connect(config.credentials));
  const journal = await Journal.open(connection, config);
  const pending = await journal.pending();
  for (const migration of pending) {
    note(printable(`Applying ${migration.name}.`));
    await applyMigration(connection, journal, migration);
  }
  await removeLeftovers(connection, journal);
  return pending.length;
}
