// The CLI's use of the terminal: output, colours, questions, progress and signals. A command's
// answer goes to stdout, and everything else to stderr.

import { createInterface } from "node:readline/promises";
import { styleText } from "node:util";
import { printable } from "../../worker/reporting/log.js";

export type Style = "bold" | "dim" | "red" | "green" | "yellow" | "cyan";

// Milliseconds between two updates of a progress line: in a terminal, and in a log.
const REDRAW_AFTER = 100;
const LOG_AFTER = 5_000;

// Every name, error and value passes through `printable`, which escapes control characters.
export { printable };

/** JSON that is safe to print. It stays valid, since `printable` escapes the way JSON does. */
export function toJson(value: unknown): string {
  return (JSON.stringify(value, null, 2) ?? "null").split("\n").map(printable).join("\n");
}

export function paint(
  style: Style | undefined,
  text: string,
  stream: NodeJS.WriteStream = process.stdout,
): string {
  const colours = stream.isTTY && stream.hasColors();
  return style && text && colours ? styleText(style, text, { validateStream: false }) : text;
}

/** Prints a command's answer, on stdout. */
export function print(text: string): void {
  process.stdout.write(`${text}\n`);
}

/** Prints anything else on stderr, so that a pipe gets only the answer. */
export function note(text: string): void {
  process.stderr.write(`${text}\n`);
}

export function canAsk(): boolean {
  return process.stdin.isTTY && process.stderr.isTTY;
}

/** Asks a yes-or-no question. Any answer but a yes counts as no, and so do Ctrl-C and Ctrl-D. */
export async function confirm(question: string): Promise<boolean> {
  const reader = createInterface({ input: process.stdin, output: process.stderr });
  const closed = new Promise<undefined>((resolve) => reader.once("close", resolve));
  const asked = reader.question(`${question} [y/N] `).catch(() => undefined);
  const answer = await Promise.race([asked, closed]);
  reader.close();
  if (answer === undefined) note("");
  return /^y(es)?$/i.test(answer?.trim() ?? "");
}

/** One line that is rewritten in a terminal, and an occasional line anywhere else. */
export function progress(): { show(text: string): void; clear(): void } {
  const { isTTY } = process.stderr;
  let shownAt = performance.now();
  return {
    show(text) {
      if (performance.now() - shownAt < (isTTY ? REDRAW_AFTER : LOG_AFTER)) return;
      shownAt = performance.now();
      // The cursor goes back to the start, so that a line that the app logs replaces this one.
      process.stderr.write(isTTY ? `\x1b[K${text}\r` : `${text}\n`);
    },
    clear: () => void (isTTY && process.stderr.write("\r\x1b[K")),
  };
}

/** Calls `listener` at each SIGINT and SIGTERM, which then no longer end the process. */
export function onSignal(listener: () => void): void {
  process.on("SIGINT", listener).on("SIGTERM", listener);
}
