import { html } from "hono/html";
import type { ScheduleSummary } from "../../admin/index.js";
import { empty, heading, nameLink } from "../parts/elements.js";
import { absoluteTime, cut, relativeTime } from "../parts/format.js";
import { here, idOf, type Markup, type Page, type Visit } from "../visit.js";

/** If a schedule's next run is this late, no worker is serving the schedule. */
const OVERDUE = 60_000;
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

  const rows = schedules.map(
    (schedule) => html`<tr>
      <th scope="row">${nameLink(schedule.name)} <bdi class="id">${cut(schedule.key, 60)}</bdi>
        ${schedule.payload !== null && html`<p class="muted"><code>${cut(JSON.stringify(schedule.payload) ?? "", 120)}</code></p>`}
      </th>
      <td><code class="cron">${schedule.cron}</code> <span class="muted">${schedule.timeZone}</span></td>
      <td data-label="Next run">${nextRun(schedule, now)}</td>
      <td class="muted" data-label="Last run">${schedule.lastTickAt ? relativeTime(schedule.lastTickAt, now) : "not yet"}</td>
      <td class="muted" data-label="Set in">${schedule.source}</td>
    </tr>`,
  );
  const table = html`<table>
    <thead><tr><th>Job</th><th>Runs at</th><th>Next run</th><th>Last run</th><th>Set in</th></tr></thead>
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
        ${number > 1 && html`<a class="button" href="${here(visit, { page: number - 1 })}">Previous page</a>`}
        ${next && html`<a class="button" rel="next" href="${here(visit, { page: number + 1 })}">Next page</a>`}
      </nav>`,
  };
}

function nextRun({ nextTickAt, abandoned }: ScheduleSummary, now: Date): Markup {
  if (abandoned) return html`<span class="badge paused">No running worker declares it</span>`;
  if (!nextTickAt) return html`never`;
  if (now.getTime() - nextTickAt.getTime() > OVERDUE) {
    return html`<span class="badge paused">Overdue</span> ${relativeTime(nextTickAt, now)}`;
  }
  return html`${relativeTime(nextTickAt, now)} <span class="muted">· ${absoluteTime(nextTickAt, now)}</span>`;
}
