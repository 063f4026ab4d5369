// The `pause` and `resume` commands.

import type { Command } from "commander";
import { openApp } from "../app.js";
import { jobName } from "../input/filter.js";
import { printable } from "../output/terminal.js";

const COMMANDS = [
  ["pause", "stop every worker from starting jobs of these names", "Paused"],
  ["resume", "let workers start jobs of these names again", "Resumed"],
] as const;

export function addPause(program: Command): void {
  for (const [action, description, done] of COMMANDS) {
    program
      .command(action)
      .description(description)
      .argument("<names...>", "the jobs' names")
      .action(async (given: string[], _flags, command: Command) => {
        const app = await openApp(command);
        const names = await Promise.all(given.map((text) => jobName(app, text)));
        for (const name of names) await app.admin[action](name);
        const answer = { names, paused: action === "pause" };
        app.answer(answer, () => [printable(`${done} ${names.join(", ")}.`)]);
      });
  }
}
