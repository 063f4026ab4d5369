import { format } from "../lab/numbers.js";
import { type Figure, measured, provenance, type Row, verdict } from "./results.js";

const MARKED = /(<!-- results -->\n)[\s\S]*(<!-- \/results -->)/;

function figureLine({ label, text, range: [low, high] }: Figure): string {
  return `${label}: ${text}${low === high ? "" : ` [${format(low)}–${format(high)}]`}`;
}

function tableRow({ scenario, figures, targets }: Row): string {
  const { rounds = 1 } = scenario;
  const detail = scenario.detail + (rounds > 1 ? ` Median of ${rounds} runs.` : "");
  const cells = [
    [`**${scenario.title}** (\`${scenario.id}\`)`, detail],
    figures.map(figureLine),
    targets.map((target) => `**${verdict(target)}**, ${measured(target)}. Target: ${target.text}`),
  ];
  return `| ${cells.map((lines) => lines.join("<br>")).join(" | ")} |`;
}

export function markdown(rows: Row[]): string {
  return [
    "![The table below as bar charts](performance.svg)",
    "",
    ...provenance(rows),
    "",
    "| Work | Median [lowest–highest run] | Verdict |",
    "| --- | --- | --- |",
    ...rows.map(tableRow),
    "",
  ].join("\n");
}

/** The page, with what stood between its markers replaced. */
export function withResults(page: string, rows: Row[]): string {
  if (!MARKED.test(page)) throw new Error("The page has lost its <!-- results --> markers.");
  return page.replace(MARKED, (_, open, close) => `${open}${markdown(rows)}${close}`);
}
