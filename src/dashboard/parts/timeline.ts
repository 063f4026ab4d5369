// The timeline that the Search page shows for one of the app's rows, such as an order.

import { html } from "hono/html";
import type { Trace } from "../../admin/index.js";
import { lengthOf, rowsOfTrace } from "../../admin/jobs/trace-rows.js";
import type { JobStatus } from "../../schema/types.js";
import type { Markup } from "../visit.js";
import { errorLine, jobLink, whyItWaits } from "./elements.js";
import { absoluteTime } from "./format.js";
import { icon } from "./icons.js";

interface Event {
  at: Date;
  tone: JobStatus;
  title: string;
  note?: string;
  body?: Markup | null | undefined;
}

/**
 * The events of several jobs in one timeline, without the steps that went well. It ends with what
 * the jobs are waiting for.
 */
export function sharedTimeline(jobs: Trace[], now: Date): Markup {
  const events = jobs
    .flatMap((job) => eventsOf(job, now).map((event) => ({ ...event, job })))
    .sort((a, b) => +a.at - +b.at);
  return html`<ol class="timeline">${events.map(
    ({ job, at, tone, title, note, body }) => html`<li>
      <span class="mark ${tone}">${icon(tone)}</span>
      <div><p><b>${jobLink(job)} · <bdi>${title}</bdi></b> <bdi class="muted">${note}</bdi>${absoluteTime(at, now)}</p>${body}</div>
    </li>`,
  )}</ol>`;
}

function eventsOf(job: Trace, now: Date): Event[] {
  const { status, finishedAt, stepCount } = job;
  const events = rowsOfTrace(job)
    .filter(({ kind, tone }) => tone !== "completed" || !["step", "stream", "fold"].includes(kind))
    .map((row): Event => {
      const { kind, tone, title, note, error } = row;
      const hasEnded = kind === "attempt" ? tone !== "processing" : row.span?.endedAt;
      return {
        at: hasEnded ? row.endedAt : row.startedAt,
        tone,
        title,
        note: kind === "queued" ? "" : [note, lengthOf(row)].filter(Boolean).join(" · "),
        body: error && html`<p class="error-line">${errorLine(error)}</p>`,
      };
    });
  const why = whyItWaits(job).map((reason) => html`${reason} `);
  if (why.length > 0)
    events.push({
      at: now,
      tone: "waiting",
      title: "Now",
      body: html`<div class="why">${why}</div>`,
    });
  // A job without steps has a row for the attempt that completed it.
  if (finishedAt && (status !== "completed" || stepCount > 0))
    events.push({ at: finishedAt, tone: status, title: ENDINGS[status] ?? "Completed" });
  return events;
}

const ENDINGS: Partial<Record<JobStatus, string>> = {
  failed: "Failed for good",
  cancelled: "Cancelled",
};
