import { existsSync, readFileSync } from "node:fs";
import { format, median } from "../lab/numbers.js";
import type { Median, Metrics, Scenario } from "../scenarios/scenario.js";
import { isOurs } from "../systems/index.js";

/** One scenario, with all contenders measured together. */
export interface Result {
  date: string;
  machine: string;
  scale: number;
  /** Every run of each contender. */
  runs: Record<string, Metrics[]>;
}

/** By scenario. */
export type Results = Record<string, Result>;

export interface Figure {
  label: string;
  ours: boolean;
  /** The median, lowest and highest of the scenario's first metric. */
  value: number;
  range: [number, number];
  runs: number;
  median(metric: string): number;
}

export interface Row {
  scenario: Scenario;
  result: Result;
  figures: Figure[];
  summary: string[];
}

export function readResults(path: string): Results {
  return existsSync(path) ? JSON.parse(readFileSync(path, "utf8")) : {};
}

export function describe({ units }: Scenario, read: (metric: string) => number): string {
  const parts = Object.entries(units).map(([metric, unit]) => `${format(read(metric))} ${unit}`);
  return parts.join(", ") + (read("capped") > 0 ? " (capped)" : "");
}

export function toRow(scenario: Scenario, result: Result): Row {
  const values = (id: string, metric: string) =>
    result.runs[id]?.flatMap((run) => run[metric] ?? []) ?? [];
  const of: Median = (id, metric = "rate") => median(values(id, metric));
  const [first = "rate"] = Object.keys(scenario.units);
  const figures = scenario.contenders
    .filter(({ id }) => result.runs[id])
    .map(
      ({ id, label, system }): Figure => ({
        label,
        ours: isOurs(system),
        value: of(id, first),
        range: [Math.min(...values(id, first)), Math.max(...values(id, first))],
        runs: values(id, first).length,
        median: (metric) => of(id, metric),
      }),
    );
  return { scenario, result, figures, summary: scenario.summary?.(of) ?? [] };
}

/** When and where the rows were measured: one sentence for the first machine, and one for each exception. */
export function provenance(rows: Row[]): string[] {
  const origin = ({ result: { machine, scale } }: Row) =>
    `${machine}${scale === 1 ? "" : `, at ${scale} of the stated sizes`}`;
  const origins = [...new Set(rows.map(origin))];
  return origins.map((text, index) => {
    const own = rows.filter((row) => origin(row) === text);
    const dates = own.map((row) => row.result.date).sort();
    const when = [...new Set([dates[0], dates.at(-1)])].join(" to ");
    const ids = own.map((row) => `\`${row.scenario.id}\``).join(", ");
    return `${index === 0 ? "Measured" : `The results of ${ids} were measured`} ${when} on ${text}.`;
  });
}
