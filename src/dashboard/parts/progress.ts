// Shows a job's progress. That can be any JSON, so it becomes a bar only if it has a common form,
// such as 0.4, "40%" or `{ done: 4, total: 10 }`.

import { html } from "hono/html";
import { isObject } from "../../options.js";
import type { Markup } from "../visit.js";
import { card, json } from "./elements.js";

const DONE = ["done", "current", "completed", "processed", "loaded", "sent", "step", "page"];
const TOTAL = ["total", "of", "max", "steps", "pages"];

export function progressCard(progress: unknown): Markup {
  const share = shareOf(progress);
  if (share === undefined) return card("Progress", json(progress));
  return card(
    "Progress",
    html`<div class="progress"><progress value="${share}" aria-label="Progress"></progress><b>${Math.floor(100 * share + 1e-9)}%</b></div>
      <details><summary>As reported</summary>${json(progress)}</details>`,
  );
}

/** From 0 to 1, if the value reads as a fraction or a percentage. */
export function shareOf(value: unknown): number | undefined {
  const share = read(value);
  return share >= 0 && share <= 1 ? share : undefined;
}

function read(value: unknown): number {
  if (typeof value === "number") return value <= 1 ? value : value / 100;
  if (typeof value === "string") {
    const [, done, total = 100] = /^\s*([\d.]+)\s*(?:%|(?:\/|of)\s*([\d.]+))\s*$/.exec(value) ?? [];
    return Number(done) / Number(total);
  }
  if (!isObject(value)) return Number.NaN;
  const first = (keys: string[]): number =>
    keys.map((key) => value[key]).find((found) => typeof found === "number") ?? Number.NaN;
  const readings = [
    first(["percent", "percentage", "pct"]) / 100,
    first(DONE) / first(TOTAL),
    read(first(["progress", "fraction"])),
  ];
  return readings.find((share) => !Number.isNaN(share)) ?? Number.NaN;
}
