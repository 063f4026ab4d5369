// The table of jobs that the Jobs and Search pages show.

import { html } from "hono/html";
import { scheduledText } from "../../admin/diagnosis/explain.js";
import { isInfinite, span } from "../../admin/format.js";
import type { JobPage, JobSummary } from "../../admin/index.js";
import { href, type Markup } from "../visit.js";
import { badge, errorLine, jobLink } from "./elements.js";
import { cut, relativeTime } from "./format.js";

export function jobTable({ jobs, now }: JobPage, columns: string[], selectable = false): Markup {
  const rows = jobs.map(
    (job) => html`<tr>
      ${selectable && html`<td class="check"><input type="checkbox" name="id" value="${job.id}" aria-label="Select job ${job.id}"></td>`}
      <th scope="row">${jobLink(job)}${job.error && job.status !== "completed" && html`<p class="error-line">${errorLine(job.error)}</p>`}</th>
      <td>${badge(job.status)}</td>
      ${columns.map((key) => html`<td data-label="${key}"><bdi>${cut(job.linkText[key] ?? "–", 40)}</bdi></td>`)}
      <td class="number" data-label="Attempts">${job.attempt}</td>
      <td class="number" data-label="Ran for">${ranFor(job) ?? "–"}</td>
      <td class="number muted">${latest(job, now)}</td>
    </tr>`,
  );
  return html`<div class="scroll"><table class="job-table">
    <thead><tr>
      ${selectable && html`<th class="check"><input type="checkbox" id="select-page" aria-label="Select every job on this page"></th>`}
      <th>Job</th><th>Status</th>${columns.map((key) => html`<th>${key}</th>`)}
      <th class="number">Attempts</th><th class="number">Ran for</th><th class="number">When</th>
    </tr></thead>
    <tbody>${rows}</tbody>
  </table></div>`;
}

/** How long the attempt that ended the job took, or a whole workflow. */
export function ranFor({ status, startedAt, finishedAt }: JobSummary): string | undefined {
  if (!startedAt || !finishedAt || status === "cancelled") return undefined;
  return span(finishedAt.getTime() - startedAt.getTime());
}

function latest(job: JobSummary, now: Date): Markup {
  const { status, scheduledBy, cancelledBy, runAt, lockedAt, finishedAt, createdAt } = job;
  if (finishedAt && cancelledBy) {
    const link = html`<a href="${href({ view: "job", id: cancelledBy.id })}">#${cancelledBy.id}</a>`;
    return html`ended by its ${cancelledBy.role} ${link} ${relativeTime(finishedAt, now)}`;
  }
  if (finishedAt) return html`finished ${relativeTime(finishedAt, now)}`;
  if (status === "processing" && lockedAt) return html`started ${relativeTime(lockedAt, now)}`;
  if (scheduledBy) {
    const [message] = job.awaitedMessages;
    const text = html`<bdi>${cut(scheduledText(job), 80)}</bdi>`;
    const what = message ? html`<a href="${href({ view: "jobs", message })}">${text}</a>` : text;
    return html`${what}${!isInfinite(runAt, now) && html`, due ${relativeTime(runAt, now)}`}`;
  }
  if (status === "pending") return html`due ${relativeTime(runAt, now)}`;
  return html`added ${relativeTime(createdAt, now)}`;
}
