// Builds the command line from its commands, in the groups that `--help` shows.

import { realpathSync } from "node:fs";
import { createRequire } from "node:module";
import { Command } from "commander";
import { addChanges } from "./commands/change.js";
import { addDashboard } from "./commands/dashboard.js";
import { addEnqueue } from "./commands/enqueue.js";
import { addList } from "./commands/list.js";
import { addPause } from "./commands/pause.js";
import { addSchedules } from "./commands/schedules.js";
import { addSend } from "./commands/send.js";
import { addShow } from "./commands/show.js";
import { addStats } from "./commands/stats.js";
import { addWork } from "./commands/work.js";
import { addDoctor } from "./doctor/index.js";
import { addMigrate } from "./migrate/index.js";
import { printable } from "./output/terminal.js";

const EPILOGUE = `
Examples:
  drizzle-jobs stats                        Why is the queue behind?
  drizzle-jobs list --where orderId=42      What happened to order 42?
  drizzle-jobs retry --status failed        Give failed jobs another go

Exit codes: 0 done, 1 failed or found a problem, 2 wrong usage, 130 interrupted.`;

export function createProgram(): Command {
  const require = createRequire(realpathSync(process.argv[1] as string));
  const program = new Command("drizzle-jobs")
    .description("See, change and run the jobs in your Postgres queue.")
    .version(require("drizzle-jobs/package.json").version, "-v, --version", "print the version")
    .helpOption("-h, --help", "print help")
    .helpCommand(false)
    .option("-c, --config <file>", "the config file (default: drizzle-jobs.config.ts)")
    .option("--json", "print JSON, for scripts")
    .configureHelp({ showGlobalOptions: true })
    // Commander's errors quote the user's argument, which may hold control characters.
    .configureOutput({
      outputError: (text, write) => write(text.split("\n").map(printable).join("\n")),
    })
    .addHelpText("after", EPILOGUE)
    .exitOverride();

  const groups = {
    "Look:": [addStats, addList, addShow, addSchedules, addDashboard, addDoctor],
    "Change:": [addEnqueue, addSend, addChanges, addPause],
    "Run:": [addWork, addMigrate],
  };
  for (const [heading, adders] of Object.entries(groups)) {
    program.commandsGroup(heading);
    for (const add of adders) add(program);
  }
  return program;
}
