// The Schedules page: each schedule's next run, its last outcome, and what is wrong with it.

import { html } from "hono/html";
import { scheduleError, scheduleTrouble } from "../../admin/diagnosis/explain.js";
import { zoned } from "../../admin/format.js";
import type { RelatedJob, ScheduleSummary } from "../../admin/index.js";
import { badge, empty, errorLine, heading, nameLink } from "../parts/elements.js";
import { cut, idFor, relativeTime } from "../parts/format.js";
import { here, href, idOf, type Markup, type Page, type Visit } from "../visit.js";

const PAGE_SIZE = 200;

export async function schedulesPage(visit: Visit): Promise<Page> {
  const { admin, query } = visit;
  const name = query.get("name") ?? undefined;
  // Pages go by number. A cursor holds a schedule's key, and would show a redacted one in the URL.
  const number = idOf(query.get("page")) || 1;
  let page = await admin.schedules({ name, limit: PAGE_SIZE });
  for (let at = 1; at < number && page.next; at++) {
    page = await admin.schedules({ name, limit: PAGE_SIZE, after: page.next });
  }
  const { schedules, now, next } = page;

  const rows = schedules.map((schedule) => row(schedule, now));
  const table = html`<table>
    <thead><tr><th>Job</th><th>Runs at</th><th>Next run</th><th>Last outcome</th><th>Set in</th></tr></thead>
    <tbody>${rows}</tbody>
  </table>`;
  const hint = html`Give a definition <code>schedule: "0 3 * * *"</code>. It shows up here once a worker handles it.`;

  return {
    title: "Schedules",
    section: "schedules",
    live: true,
    body: html`${heading("Schedules", name === undefined ? "Jobs that are enqueued by the clock." : html`Of ${nameLink(name)}`)}
      <div class="card scroll">${rows.length > 0 ? table : empty("pending", "No schedules", hint)}</div>
      <nav class="pager" aria-label="Pages">
        ${number > 1 && html`<a class="button" rel="prev" href="${here(visit, { page: number - 1 })}">Previous page</a>`}
        ${next && html`<a class="button" rel="next" href="${here(visit, { page: number + 1 })}">Next page</a>`}
      </nav>`,
  };
}

function row(schedule: ScheduleSummary, now: Date): Markup {
  const { name, key, payload, cron, timeZone, nextTickAt, source } = schedule;
  const error = scheduleError(schedule);
  const next =
    nextTickAt && !schedule.abandoned
      ? html`${relativeTime(nextTickAt, now)}<p class="muted">${zoned(nextTickAt, timeZone)}</p>`
      : "never";
  return html`<tr id="${idFor("schedule", `${name} ${key}`)}">
    <th scope="row" class="wide">${nameLink(name)} <bdi class="id">${cut(key, 60)}</bdi>
      ${payload !== null && html`<p class="muted"><code>${cut(JSON.stringify(payload) ?? "", 120)}</code></p>`}
      ${scheduleTrouble(schedule, now).map((text) => html`<p class="trouble"><bdi>${cut(text, 400)}</bdi></p>`)}
      ${error && html`<p class="error-line">${errorLine(error)}</p>`}
    </th>
    <td><code class="cron">${cron}</code> <span class="muted">${timeZone}</span></td>
    <td data-label="Next run">${next}</td>
    <td data-label="Last outcome">${lastRun(schedule, now)}</td>
    <td class="muted" data-label="Set in">${source}</td>
  </tr>`;
}

function lastRun(
  { lastJob, lastFinished, lastTickAt }: ScheduleSummary,
  now: Date,
): Markup | string {
  if (!lastTickAt) return "none yet";
  const link = ({ id }: RelatedJob, text: Markup | string): Markup =>
    html`<a href="${href({ view: "job", id })}">${text} #${id}</a>`;
  const outcome = lastFinished
    ? html`${link(lastFinished, badge(lastFinished.status))} <span class="muted">${relativeTime(lastFinished.finishedAt, now)}</span>`
    : "none on record";
  const other =
    lastJob && lastJob.id !== lastFinished?.id && html` · ${link(lastJob, lastJob.status)}`;
  return html`${outcome}<p class="muted">last tick ${relativeTime(lastTickAt, now)}${other}</p>`;
}
