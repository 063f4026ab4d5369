#!/usr/bin/env node
// The entry of the `drizzle-jobs` command. It runs the command line from program.ts, prints an error
// without its stack, and ends the process with the right exit code.

import { CommanderError } from "commander";
import { errorRecord, summarize } from "../core/settle/error-record.js";
import { JobsError } from "../errors.js";
import { CliError, FAILED, MISUSED } from "./errors.js";
import { note, paint, printable } from "./output/terminal.js";
import { createProgram } from "./program.js";

async function main(): Promise<void> {
  // A reader such as `head` may go away before the output ends.
  process.stdout.on("error", (error: NodeJS.ErrnoException) => {
    if (error.code !== "EPIPE") throw error;
  });
  try {
    await createProgram().parseAsync();
  } catch (error) {
    process.exitCode = report(error);
  }

  // The config may have left a pool or a timer open, so the process would not end by itself.
  const flush = (stream: NodeJS.WriteStream) => new Promise((done) => stream.write("", done));
  await Promise.all([flush(process.stdout), flush(process.stderr)]);
  process.exit();
}

/** Prints an error, and gives the exit code for it. */
function report(error: unknown): number {
  if (error instanceof CommanderError) return error.exitCode === 0 ? 0 : MISUSED;

  const ours = error instanceof CliError || error instanceof JobsError;
  const message = ours ? error.message : summarize(errorRecord(error));
  note(`${paint("red", "error:", process.stderr)} ${printable(message)}`);
  if (error instanceof CliError) {
    for (const line of error.details) note(`  ${printable(line)}`);
    return error.exitCode;
  }
  return error instanceof JobsError && error.code.startsWith("INVALID_") ? MISUSED : FAILED;
}

void main();
