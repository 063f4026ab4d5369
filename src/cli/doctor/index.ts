// The `doctor` command, which looks for what keeps jobs from running, and prints what to do about
// each finding. examine.ts lists the checks.

import type { Command } from "commander";
import { counted } from "../../admin/format.js";
import { openApp } from "../app.js";
import { FAILED } from "../errors.js";
import { timeSpan } from "../input/arguments.js";
import { paint, print, printable, type Style } from "../output/terminal.js";
import type { Finding } from "./check.js";
import { examine, type NamedFinding } from "./examine.js";

const MARKS: Record<Finding["level"], [Style, string]> = {
  ok: ["green", "✓"],
  skipped: ["dim", "-"],
  warning: ["yellow", "!"],
  problem: ["red", "✗"],
};
const INDENT = " ".repeat(17);

export function addDoctor(program: Command): void {
  program
    .command("doctor")
    .description("look for what keeps jobs from running, and say what to do")
    .option(
      "--tolerance <duration>",
      "how long a job may wait, or a transaction stay open (default: 1m)",
      timeSpan,
    )
    .action(async ({ tolerance = 60_000 }: { tolerance?: number }, command: Command) => {
      const { db, admin, registry, json, answer } = await openApp(command);
      const { tables } = registry.settings;
      const findings: NamedFinding[] = [];
      for await (const finding of examine({ db, admin, tables, tolerance })) {
        findings.push(finding);
        if (!json) print(lines(finding).join("\n"));
      }

      const count = (level: Finding["level"]) => findings.filter((it) => it.level === level).length;
      const [problems, warnings] = [count("problem"), count("warning")];
      const verdict = `${counted(problems, "problem")}, ${counted(warnings, "warning")}.`;
      answer({ ok: problems === 0, findings }, () => ["", paint("bold", verdict)]);
      if (problems > 0) process.exitCode = FAILED;
    });
}

function lines({ check, level, summary, advice, fix }: NamedFinding): string[] {
  const [style, mark] = MARKS[level];
  const [first, ...rest] = [
    ...wrap(summary),
    ...wrap(advice ?? "").map((line) => paint("dim", line)),
    ...(fix ? [paint("cyan", printable(fix))] : []),
  ];
  const label = paint(style, `${mark} ${check}`.padEnd(INDENT.length));
  return [label + first, ...rest.map((line) => INDENT + line)];
}

/** Breaks between words, to the terminal's width. */
function wrap(text: string): string[] {
  if (!process.stdout.columns) return text ? [printable(text)] : [];
  const width = Math.max(Math.min(process.stdout.columns, 110) - INDENT.length, 20);
  return printable(text).match(new RegExp(`\\S.{0,${width - 1}}(?= |$)|\\S+`, "gu")) ?? [];
}
