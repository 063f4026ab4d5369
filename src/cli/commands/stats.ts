// The `stats` command, which prints each name's counts and says why its jobs wait.

import type { Command } from "commander";
import { routineWaits, troubleOf } from "../../admin/diagnosis/explain.js";
import { formatCount, span } from "../../admin/format.js";
import type { NameStats, State, Stats } from "../../admin/index.js";
import { openApp } from "../app.js";
import { mentions } from "../output/mentions.js";
import { type Cell, table } from "../output/table.js";
import { paint, printable } from "../output/terminal.js";

const TITLES: [State, string][] = [
  ["due", "DUE"],
  ["scheduled", "LATER"],
  ["awaiting", "AWAITING"],
  ["waiting", "WAITING"],
  ["processing", "RUNNING"],
  ["completed", "DONE"],
  ["failed", "FAILED"],
  ["cancelled", "CANCELLED"],
];

export function addStats(program: Command): void {
  program
    .command("stats")
    .description("count each name's jobs, and say why they wait")
    .action(async (_flags, command: Command) => {
      const app = await openApp(command);
      const stats = await app.admin.stats();
      app.answer(stats, () => lines(stats));
    });
}

function lines({ names, total, now }: Stats): string[] {
  if (names.length === 0) return ["This queue has no jobs and no definitions."];
  const numbers = [...TITLES.map(([, title]) => title), "OLDEST"];
  const columns = [{ title: "NAME" }, ...numbers.map((title) => ({ title, right: true }))];
  const rows = names.map((entry) => [entry.name, ...figures(entry)]);
  if (names.length > 1) rows.push([{ text: "all", style: "bold" }, ...figures(total)]);

  const remark = (label: string, applies: (entry: NameStats) => boolean): string[] => {
    const some = names.filter(applies).map(({ name }) => printable(name));
    return some.length > 0 ? [`${paint("yellow", label)} ${some.join(", ")}`] : [];
  };
  const remarks = [
    ...remark("Paused:", ({ paused }) => paused),
    ...remark("Not defined in this queue:", ({ defined }) => !defined),
    ...names.flatMap((entry) =>
      troubleOf(entry, mentions(entry.name, now)).map(({ text }) =>
        paint("yellow", printable(text.join(""))),
      ),
    ),
    ...names.flatMap((entry) =>
      routineWaits(entry, mentions(entry.name, now)).map((text) => printable(text.join(""))),
    ),
  ];
  return [...table(columns, rows), ...(remarks.length > 0 ? ["", ...remarks] : [])];
}

function figures({ counts, oldestWait }: Stats["total"]): Cell[] {
  const cells = TITLES.map(([state]): Cell => {
    const text = formatCount(counts[state]);
    return { text, style: text === "0" ? "dim" : state === "failed" ? "red" : undefined };
  });
  return [...cells, oldestWait === null ? { text: "-", style: "dim" } : span(oldestWait)];
}
