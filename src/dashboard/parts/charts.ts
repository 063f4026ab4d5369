import { html } from "hono/html";
import { sumBy } from "../../admin/arrays.js";
import { number, span } from "../../admin/format.js";
import type { Point, Series } from "../../admin/index.js";
import type { Markup } from "../visit.js";
import { compact } from "./format.js";

// The Overview's charts, drawn as SVG on the server. A chart is one unit wide for each point and
// 100 high, and CSS stretches it to fit its card.

/** Throughput, failures and wait, side by side. */
export function charts({ total: points, step, estimated }: Series, window: string): Markup {
  const about = estimated ? "~" : "";
  const amount = (value: number): string => (estimated ? about + compact(value) : number(value));
  const completed = sumBy(points, (point) => point.completed);
  const meanWait = sumBy(points, (point) => (point.wait ?? 0) * point.completed) / completed;

  const most = (read: (point: Point) => number): number => Math.max(...points.map(read));
  const topCompleted = roundUp(most((point) => point.completed));
  const topErrors = roundUp(most((point) => Math.max(point.errors, point.failed)));
  const topWait = roundUpTime(most((point) => point.wait ?? 0));
  const frame = { points, window };

  return html`<div class="charts">
    ${chart({
      ...frame,
      title: "Throughput",
      unit: `jobs per ${span(step)}`,
      figure: html`<b>${amount(completed)}</b> completed`,
      scale: [compact(topCompleted), compact(topCompleted / 2)],
      marks: bars("completed", points, (point) => point.completed / topCompleted),
      describe: (point) => `${amount(point.completed)} completed`,
    })}
    ${chart({
      ...frame,
      title: "Failures",
      unit: `errors per ${span(step)}`,
      figure: html`<b>${amount(sumBy(points, (point) => point.errors))}</b> <span class="legend errors">errors</span>
        <b>${amount(sumBy(points, (point) => point.failed))}</b> <span class="legend failed">for good</span>`,
      scale: [compact(topErrors), compact(topErrors / 2)],
      marks: html`${bars("errors", points, (point) => point.errors / topErrors)}${bars("failed", points, (point) => point.failed / topErrors)}`,
      describe: (point) => `errors ${amount(point.errors)}, for good ${amount(point.failed)}`,
    })}
    ${chart({
      ...frame,
      title: "Wait",
      unit: "from due to started",
      figure: html`<b>${completed > 0 ? about + span(meanWait) : "–"}</b> on average`,
      scale: [span(topWait), span(topWait / 2)],
      marks: line(points.map(({ wait }) => (wait === null ? null : wait / topWait))),
      describe: ({ wait }) => (wait === null ? "no job completed" : about + span(wait)),
    })}
  </div>`;
}

export function sparkline(points: Point[]): Markup {
  const top = Math.max(1, ...points.map((point) => point.completed + point.errors));
  return html`<svg class="spark" viewBox="0 0 ${points.length} 100" preserveAspectRatio="none" aria-hidden="true">
    ${bars("completed", points, (point) => (point.completed + point.errors) / top)}${bars("failed", points, (point) => point.errors / top)}
  </svg>`;
}

interface Chart {
  title: string;
  unit: string;
  figure: Markup;
  points: Point[];
  window: string;
  /** The labels of the top and the middle. */
  scale: [string, string];
  marks: Markup;
  describe(point: Point): string;
}

function chart({ title, unit, figure, points, window, scale, marks, describe }: Chart): Markup {
  const targets = points.map(
    (point, x) =>
      html`<rect x="${x}" width="1" height="100" data-at="${point.at.getTime()}" data-text="${describe(point)}"/>`,
  );
  return html`<section class="card chart">
    <header><h2>${title}</h2><span><span>${unit}</span><output></output></span></header>
    <p class="figure">${figure}</p>
    <div class="plot">
      <div class="y" aria-hidden="true"><span>${scale[0]}</span><span>${scale[1]}</span><span>0</span></div>
      <svg viewBox="0 0 ${points.length} 100" preserveAspectRatio="none" tabindex="0" role="img" aria-label="${title} in the last ${window}. The arrow keys read each point.">
        <path class="grid" d="M0 0H${points.length}M0 50H${points.length}M0 100H${points.length}"/>
        ${marks}<g class="targets">${targets}</g>
      </svg>
      <div class="x" aria-hidden="true"><span>${window} ago</span><span>now</span></div>
    </div>
  </section>`;
}

function bars(kind: string, points: Point[], share: (point: Point) => number): Markup {
  const path = points.map((point, x) => {
    // One failure among thousands of jobs still has to show.
    const height = share(point) > 0 ? Math.max(2, 100 * share(point)) : 0;
    return height > 0 ? `M${x + 0.15} 100v-${height.toFixed(1)}h.7V100z` : "";
  });
  return html`<path class="bars ${kind}" d="${path.join("")}"/>`;
}

/** The line breaks where there is no value, and a lone value is a dot. */
function line(shares: (number | null)[]): Markup {
  let stroke = "";
  let area = "";
  for (const [x, share] of shares.entries()) {
    if (share === null) continue;
    const place = `${x + 0.5} ${(100 - 100 * share).toFixed(1)}`;
    const starts = typeof shares[x - 1] !== "number";
    stroke += `${starts ? `M${place}` : ""}L${place}`;
    area += `${starts ? `M${x + 0.5} 100` : ""}L${place}`;
    if (typeof shares[x + 1] !== "number") area += "V100z";
  }
  return html`<path class="area" d="${area}"/><path class="line" d="${stroke}"/>`;
}

/** The next round number whose half is a whole number. */
function roundUp(value: number): number {
  const power = 10 ** Math.floor(Math.log10(Math.max(1, value)));
  const tops = [1, 1.2, 1.6, 2, 3, 4, 5, 6, 8].map((factor) => factor * power);
  return tops.find((top) => top >= value && top % 2 === 0) ?? 10 * power;
}

function roundUpTime(ms: number): number {
  const unit = [86_400_000, 3_600_000, 60_000].find((size) => ms > size) ?? 1;
  return unit * roundUp(ms / unit);
}
