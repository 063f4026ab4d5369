import { readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { SCENARIOS } from "../scenarios/index.js";
import { chart } from "./chart.js";
import { fullResults, headlineResults, summaryResults, withResults } from "./markdown.js";
import { type Result, readResults, toRow } from "./results.js";

const path = (relative: string) => fileURLToPath(new URL(relative, import.meta.url));

export const SCRATCH_FOLDER = path("../scratch");

export const PUBLISHED = {
  json: path("../results.json"),
  page: path("../README.md"),
  summary: path("../../docs/performance.md"),
  headlines: path("../../README.md"),
  chart: path("../../docs/performance.svg"),
};

/** For runs whose figures are not fit to publish. Git ignores these. */
export const SCRATCH: typeof PUBLISHED = {
  json: path("../scratch/results.json"),
  page: path("../scratch/README.md"),
  summary: path("../scratch/performance.md"),
  headlines: path("../scratch/headlines.md"),
  chart: path("../scratch/performance.svg"),
};

const PAGES = [
  ["page", fullResults],
  ["summary", summaryResults],
  ["headlines", headlineResults],
] as const;

/** Replaces one scenario's result, and redraws. */
export function save(files: typeof PUBLISHED, id: string, result: Result): void {
  const results = { ...readResults(files.json), [id]: result };
  writeFileSync(files.json, `${JSON.stringify(results, null, 2)}\n`);
  redraw(files);
}

/** Writes every page's tables and the chart from the saved results, so that they cannot disagree. */
export function redraw(files: typeof PUBLISHED): void {
  const results = readResults(files.json);
  const rows = SCENARIOS.flatMap((scenario) => {
    const saved = results[scenario.id];
    return saved ? [toRow(scenario, saved)] : [];
  });
  for (const [page, blocksOf] of PAGES) {
    writeFileSync(files[page], withResults(readFileSync(PUBLISHED[page], "utf8"), blocksOf(rows)));
  }
  writeFileSync(files.chart, chart(rows));
}
