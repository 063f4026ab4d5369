// For the commands that give their answer a page at a time.
import type { Command } from "commander";
import type { JobPage } from "../../admin/index.js";
import type { App } from "../app.js";
import { integer } from "../input/arguments.js";
import { note, paint, printable } from "./terminal.js";

export interface PageFlags {
  limit: number;
  after?: string;
}

export function withPages(command: Command, size: number): Command {
  return command
    .option("-l, --limit <count>", "how many", integer(1, 1_000), size)
    .option("--after <cursor>", "go on from an earlier page");
}

/** Prints a page, and how to get the next. No flag takes `previous`, so that is left out. */
export function answerPage(
  app: App,
  { previous: _, ...page }: Omit<JobPage, "jobs">,
  lines: () => string[],
): void {
  app.answer({ ...page, next: page.next ?? null }, lines);
  if (page.next === undefined || app.json) return;
  note(paint("dim", `For more, add: --after ${printable(page.next)}`, process.stderr));
}
