import { format } from "../lab/numbers.js";
import type { Figure, Row } from "./results.js";

const MARGIN = 28;
const PANEL = 560;
const GAP = 36;
const LABELS = 250;
const BARS = 240;
const BAR_STEP = 23;
const LINE = 17;
const HEADING = 34;

const INK = "#1f2933";
const MUTED = "#616e7c";
const OURS = "#0f766e";
const PEER = "#b8c2cc";

function text(x: number, y: number, content: string, attributes = ""): string {
  const escaped = content.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
  return `<text x="${x}" y="${y}" ${attributes}>${escaped}</text>`;
}

function bar({ label, ours, value, range }: Figure, y: number, largest: number): string[] {
  const x = (of: number) => LABELS + Math.round((of / largest) * BARS);
  const style = ours ? 'font-weight="600"' : `fill="${MUTED}"`;
  const width = Math.max(1, x(value) - LABELS);
  return [
    text(LABELS - 10, y + 12, label, `text-anchor="end" ${style}`),
    `<rect x="${LABELS}" y="${y}" width="${width}" height="16" rx="2" fill="${ours ? OURS : PEER}"/>`,
    `<path d="M${x(range[0])} ${y + 8}H${x(range[1])}" stroke="${INK}" stroke-opacity=".55"/>`,
    text(x(range[1]) + 7, y + 12, format(value), style),
  ];
}

function panelHeight({ figures, summary }: Row): number {
  return HEADING + figures.length * BAR_STEP + summary.length * LINE + GAP;
}

function panel({ scenario, figures, summary }: Row): string[] {
  const largest = Math.max(...figures.map((figure) => figure.range[1])) || 1;
  const unit = scenario.units.rate ?? `${Object.values(scenario.units)[0]}, less is better`;
  const below = HEADING + figures.length * BAR_STEP + 14;
  return [
    text(0, 14, scenario.title, 'font-size="14" font-weight="600"'),
    text(PANEL, 14, unit, `text-anchor="end" fill="${MUTED}"`),
    `<path d="M0 22.5H${PANEL}" stroke="#e4e7eb"/>`,
    ...figures.flatMap((figure, index) => bar(figure, HEADING + index * BAR_STEP, largest)),
    ...summary.map((line, index) => text(LABELS, below + index * LINE, line, `fill="${OURS}"`)),
  ];
}

/** Two columns of bar charts, one for each row that compares something. */
export function chart(all: Row[]): string {
  const rows = all.filter((row) => row.figures.length > 1);
  const parts = [
    text(
      MARGIN,
      42,
      "drizzle-jobs on its defaults, beside its peers",
      'font-size="20" font-weight="600"',
    ),
  ];
  const machines = new Set(rows.map((row) => row.result.machine));
  let y = 46;
  for (const line of ["Bars are medians. Lines span the runs.", ...machines]) {
    y += LINE;
    parts.push(text(MARGIN, y, line, `fill="${MUTED}"`));
  }
  y += 26;

  for (let index = 0; index < rows.length; index += 2) {
    const pair = rows.slice(index, index + 2);
    for (const [column, row] of pair.entries()) {
      const x = MARGIN + column * (PANEL + GAP);
      parts.push(`<g transform="translate(${x} ${y})">`, ...panel(row), "</g>");
    }
    y += Math.max(...pair.map(panelHeight));
  }

  const width = 2 * (MARGIN + PANEL) + GAP;
  return [
    `<svg xmlns="http://www.w3.org/2000/svg" width="${width}" height="${y}" viewBox="0 0 ${width} ${y}"`,
    ` role="img" font-family="Helvetica, Arial, sans-serif" font-size="12" fill="${INK}">`,
    "<title>Benchmark results</title>",
    `<rect width="${width}" height="${y}" rx="8" fill="#fff"/>`,
    ...parts,
    "</svg>\n",
  ].join("\n");
}
