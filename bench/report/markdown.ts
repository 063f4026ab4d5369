import { format } from "../lab/numbers.js";
import { isOurs } from "../systems/index.js";
import { type Figure, provenance, type Row } from "./results.js";

const MARKED = /(<!-- results -->\n)[\s\S]*(<!-- \/results -->)/;

const tableRow = (cells: string[]): string => `| ${cells.join(" | ")} |`;

/** A line for each contender, and a column for each metric. The first also shows its range. */
function table({ scenario, figures }: Row): string[] {
  const [first, ...others] = Object.entries(scenario.units);
  const ranged = figures.some(({ runs }) => runs > 1);
  const titles = [
    first?.[1] ?? "",
    ...(ranged ? ["Range"] : []),
    ...others.map(([, unit]) => unit),
  ];
  const cells = ({ label, value, range, median }: Figure): string[] => [
    label,
    `${median("capped") > 0 ? "(capped) " : ""}${format(value)}`,
    ...(ranged ? [range.map(format).join("–")] : []),
    ...others.map(([metric]) =>
      Number.isNaN(median(metric)) ? "not measured" : format(median(metric)),
    ),
  ];
  return [["", ...titles], ["---", ...titles.map(() => "---:")], ...figures.map(cells)].map(
    tableRow,
  );
}

function section(row: Row): string[] {
  const { scenario, figures, summary } = row;
  const runs = figures[0]?.runs ?? 0;
  return [
    `#### ${scenario.title}`,
    ...(summary.length > 0 ? [summary.map((line) => `- **${line}**`).join("\n")] : []),
    table(row).join("\n"),
    `${scenario.detail} ${runs === 1 ? "One run" : `${runs} runs`} of \`${scenario.id}\`.`,
  ];
}

const hasPeer = ({ scenario }: Row): boolean =>
  scenario.contenders.some(({ system }) => !isOurs(system));

/** A table with one line for each scenario: the first figure of drizzle-jobs, and the scenario's ratios. */
function overview(rows: Row[]): string {
  const lines = rows.flatMap(({ scenario, figures, summary }) => {
    const figure = figures.find(({ ours }) => ours);
    if (!figure) return [];
    const setting = figure.label.replace(/^drizzle-jobs ?/, "").replace(/^[^(].*/, "($&)");
    const value = `${format(figure.value)} ${Object.values(scenario.units)[0]} ${setting}`;
    return [[scenario.title, value.trim(), summary.join("<br>")]];
  });
  const head = ["Scenario", "drizzle-jobs", "In comparison"];
  return [head, head.map(() => "---"), ...lines].map(tableRow).join("\n");
}

/** Every contender's figures, for bench/README.md. */
export function fullResults(rows: Row[]): string[] {
  return [
    ...provenance(rows),
    "### Beside other queues",
    ...rows.filter(hasPeer).flatMap(section),
    "### drizzle-jobs alone",
    ...rows.filter((row) => !hasPeer(row)).flatMap(section),
  ];
}

/** One line for each scenario, for docs/performance.md. */
export function summaryResults(rows: Row[]): string[] {
  return [
    "## Beside other queues",
    overview(rows.filter(hasPeer)),
    "## drizzle-jobs alone",
    overview(rows.filter((row) => !hasPeer(row))),
    "## Hardware",
    ...provenance(rows),
  ];
}

const HEADLINE_SCENARIOS = ["complete", "steps", "waits", "drain"];

/** The few lines that the project's README shows. */
export function headlineResults(rows: Row[]): string[] {
  return [overview(rows.filter(({ scenario }) => HEADLINE_SCENARIOS.includes(scenario.id)))];
}

/** Returns the page with these Markdown blocks between its markers. */
export function withResults(page: string, blocks: string[]): string {
  if (!MARKED.test(page)) throw new Error("The page has lost its <!-- results --> markers.");
  return page.replace(MARKED, (_, open, close) => `${open}${blocks.join("\n\n")}\n${close}`);
}
