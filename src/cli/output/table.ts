// Lays rows out as a table of aligned columns for the terminal.

import stringWidth from "string-width";
import { paint, printable, type Style } from "./terminal.js";

export type Cell = string | { text: string; style: Style | undefined };

export interface Column {
  title: string;
  right?: boolean;
}

const GAP = "  ";
const MIN_WIDTH = 12;
const graphemes = new Intl.Segmenter();

/** Aligned lines. In a terminal, long cells are cut so that a row stays on one line. */
export function table(columns: Column[], rows: Cell[][]): string[] {
  const titles = columns.map(({ title }): Cell => ({ text: title, style: "dim" }));
  const cells = [titles, ...rows].map((row) =>
    row.map((cell) => {
      const { text, style } = typeof cell === "string" ? { text: cell, style: undefined } : cell;
      return { text: printable(text), style };
    }),
  );
  const widths = columns.map((_, index) =>
    Math.max(...cells.map((row) => stringWidth(row[index]?.text ?? ""))),
  );
  if (process.stdout.columns > 0) narrow(widths, columns, process.stdout.columns);

  return cells.map((row) =>
    row
      .map(({ text, style }, index) => {
        const width = widths[index] ?? 0;
        const shown = cut(text, width);
        const padding = " ".repeat(width - stringWidth(shown));
        const painted = paint(style, shown);
        return columns[index]?.right ? padding + painted : painted + padding;
      })
      .join(GAP)
      .trimEnd(),
  );
}

/** Narrows the widest columns of text. Numbers are never cut. */
function narrow(widths: number[], columns: Column[], available: number): void {
  let over = widths.reduce((sum, width) => sum + width + GAP.length, -GAP.length) - available;
  for (; over > 0; over--) {
    const ofText = widths.map((width, index) => (columns[index]?.right ? 0 : width));
    const widest = Math.max(...ofText);
    if (widest <= MIN_WIDTH) return;
    widths[ofText.lastIndexOf(widest)] = widest - 1;
  }
}

function cut(text: string, width: number): string {
  if (stringWidth(text) <= width) return text;
  let kept = "";
  for (const { segment } of graphemes.segment(text)) {
    if (stringWidth(kept + segment) >= width) break;
    kept += segment;
  }
  return `${kept}…`;
}
