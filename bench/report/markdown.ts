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
    `### ${scenario.title}`,
    ...(summary.length > 0 ? [summary.map((line) => `- **${line}**`).join("\n")] : []),
    table(row).join("\n"),
    `${scenario.detail} ${runs === 1 ? "One run" : `${runs} runs`} of \`${scenario.id}\`.`,
  ];
}

function markdown(rows: Row[]): string {
  const hasPeer = ({ scenario }: Row) => scenario.contenders.some(({ system }) => !isOurs(system));
  const blocks = [
    ...provenance(rows),
    "![The results below as bar charts](performance.svg)",
    "## Beside other queues",
    ...rows.filter(hasPeer).flatMap(section),
    "## drizzle-jobs alone",
    ...rows.filter((row) => !hasPeer(row)).flatMap(section),
  ];
  return `${blocks.join("\n\n")}\n`;
}

/** The page, with what stood between its markers replaced. */
export function withResults(page: string, rows: Row[]): string {
  if (!MARKED.test(page)) throw new Error("The page has lost its <!-- results --> markers.");
  return page.replace(MARKED, (_, open, close) => `${open}${markdown(rows)}${close}`);
}
