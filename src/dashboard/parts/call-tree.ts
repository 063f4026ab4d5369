import { html } from "hono/html";
import { formatCount, number } from "../../admin/format.js";
import type { Call } from "../../admin/index.js";
import { href, type Markup } from "../visit.js";
import { badge, jobLink } from "./elements.js";
import { idFor } from "./format.js";

/** A job's children by the call that made them, and theirs below each. */
export function callTree(caller: number, calls: Call[], isTop = true): Markup[] {
  return calls.map(({ step, name, total, counts, jobs }, place) => {
    const list = (status?: string): string => href({ view: "jobs", caller, name, status });
    const tallies = Object.entries(counts).map(
      ([status, count]) =>
        html` <a class="badge ${status}" href="${list(status)}">${formatCount(count)} ${status}</a>`,
    );
    const items = jobs.map((job) => {
      const below = job.calls
        ? callTree(job.id, job.calls, false)
        : html` <span class="muted">may have children</span>`;
      return html`<li id="child-${job.id}">${jobLink(job)} ${badge(job.status)}${below}</li>`;
    });
    const isOpen = isTop && place === calls.length - 1;
    return html`<details id="${idFor("call", `${caller} ${step}`)}" ${isOpen && "open"}>
      <summary><code><bdi>${step}</bdi></code> ${number(total)} × <bdi>${name}</bdi>${tallies}</summary>
      <ul>${items}${jobs.length < total && html`<li><a href="${list()}">See all</a></li>`}</ul>
    </details>`;
  });
}
