// The Failures page, which groups jobs by the cause of their last error.

import { html } from "hono/html";
import { errorText } from "../../admin/diagnosis/explain.js";
import { counted, number } from "../../admin/format.js";
import type { Failures } from "../../admin/index.js";
import {
  choices,
  confirmLink,
  empty,
  errorLine,
  heading,
  hiddenFields,
  nameLink,
} from "../parts/elements.js";
import { cut, idFor, relativeTime } from "../parts/format.js";
import { href, type Markup, type Page, type Visit } from "../visit.js";

const WINDOWS = ["1h", "24h", "7d", "30d"];
const MAX_TEXT = 300;

export async function failuresPage(visit: Visit): Promise<Page> {
  const window = WINDOWS.find((one) => one === visit.query.get("window")) ?? "24h";
  const failures = await visit.admin.failures({ window });
  const windows = choices(visit, "window", window, WINDOWS);
  const byText = html`<form class="filters" autocomplete="off">
    ${hiddenFields(Object.entries({ view: "jobs", status: "failed", since: window }))}
    <input name="errorText" required placeholder="Error contains" aria-label="Error contains" autocapitalize="off" spellcheck="false"><button>Find</button>
  </form>`;
  return {
    title: "Failures",
    section: "failures",
    body: html`${heading("Failures", "Jobs by the cause of their last error. Where in doubt, errors are kept apart.", [byText, windows])}
      <div class="card">${failureTable(visit, failures, window)}</div>`,
  };
}

export function failureTable(
  visit: Visit,
  { groups, complete, now, since }: Failures,
  window: string,
): Markup {
  const partial =
    !complete &&
    html`<p class="foot">There were too many failures to read them all, so each count is a lower bound and a rare cause may be missing.</p>`;
  if (groups.length === 0) {
    return partial || empty("completed", "No failures", `No job went wrong in the last ${window}.`);
  }

  const rows = groups.map((group) => {
    const filter = { name: group.name, error: group.key, since: since.toISOString() };
    const count = (part: "failed" | "retrying" | "recovered", status: string): Markup =>
      group[part] === 0
        ? html`<td class="number zero">0</td>`
        : html`<td class="number" data-label="${part}"><a class="count ${part}" href="${href({ view: "jobs", ...filter, status })}">${number(group[part])}${!complete && "+"}</a></td>`;
    const wordings = group.mainWordings.map(({ error, jobs }) => {
      const text = errorText(error);
      // A text filter matches only whole numbers, so a number that the cut has split is dropped.
      const start = cut(text, MAX_TEXT).replace(/[\d\uFFFD]*…$/, "");
      const target = href({
        view: "jobs",
        ...filter,
        errorText: start,
      });
      return html`<li><a href="${target}">${counted(jobs)}</a><bdi>${cut(text, MAX_TEXT)}</bdi></li>`;
    });
    return html`<tr id="${idFor("cause", group.name + group.key)}">
      <th scope="row" class="wide">
        <a class="error-title" href="${href({ view: "job", id: group.lastJobId })}">${errorLine(group.error)}</a>
        <p class="muted">${nameLink(group.name)} · first ${relativeTime(group.firstAt, now)}${group.wordings > 1 && ` · the latest of ${number(group.wordings)} wordings. The main ones:`}</p>
        ${group.wordings > 1 && html`<ul class="wordings">${wordings}</ul>`}
      </th>
      ${count("failed", "failed")}${count("retrying", "pending")}${count("recovered", "completed")}
      <td class="number muted" data-label="Last seen">${relativeTime(group.lastAt, now)}</td>
      <td class="actions">${!visit.readOnly && group.failed > 0 && confirmLink(visit, "retry", { ...filter, status: "failed" })}</td>
    </tr>`;
  });
  return html`<div class="scroll"><table>
    <thead><tr>
      <th>Error</th><th class="number">Failed</th><th class="number">Retrying</th>
      <th class="number">Recovered</th><th class="number">Last seen</th><th><span class="unseen">Actions</span></th>
    </tr></thead>
    <tbody>${rows}</tbody>
  </table></div>${partial}`;
}
