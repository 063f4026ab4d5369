import { html } from "hono/html";
import { OUTCOMES, span } from "../../admin/format.js";
import type { FailedAttempt, JobDetails } from "../../admin/index.js";
import type { ErrorRecord, JobStatus } from "../../schema/types.js";
import type { Markup } from "../visit.js";
import { json } from "./elements.js";
import { absoluteTime } from "./format.js";
import { icon } from "./icons.js";
import { ranFor } from "./job-table.js";

interface Event {
  at: Date;
  tone: JobStatus;
  title: Markup | string;
  note?: string | undefined;
  body?: Markup | undefined;
}

/** All that has happened to a job, in order. */
export function timeline(job: JobDetails): Markup {
  const events: Event[] = [
    ...job.attempts.map((attempt) => failure(attempt, attempt === job.attempts.at(-1))),
    ...job.steps.map(
      ({ name, value, finishedAt }): Event => ({
        at: finishedAt,
        tone: "completed",
        title: html`Step <code><bdi>${name}</bdi></code> finished`,
        body:
          value === undefined
            ? undefined
            : html`<details><summary>Its value</summary>${json(value)}</details>`,
      }),
    ),
    ...ending(job),
  ].sort((a, b) => a.at.getTime() - b.at.getTime());
  events.unshift({
    at: job.createdAt,
    tone: "pending",
    title: job.tickAt ? "Enqueued by its schedule" : "Enqueued",
  });

  return html`<ol class="timeline">${events.map(
    ({ at, tone, title, note, body }) => html`<li>
      <span class="mark ${tone}">${icon(tone)}</span>
      <div><p><b>${title}</b> <span class="muted">${note}</span>${absoluteTime(at, job.now)}</p>${body}</div>
    </li>`,
  )}</ol>`;
}

function ending(job: JobDetails): Event[] {
  const { status: tone, attempt, lockedAt, finishedAt } = job;
  if (tone === "processing" && lockedAt) {
    const note = `running for ${span(job.now.getTime() - lockedAt.getTime())}`;
    return [{ at: lockedAt, tone, title: `Attempt ${attempt} started`, note }];
  }
  if (!finishedAt) return [];
  if (tone !== "completed") {
    return [{ at: finishedAt, tone, title: tone === "failed" ? "Failed for good" : "Cancelled" }];
  }
  const took = ranFor(job);
  return [
    { at: finishedAt, tone, title: `Attempt ${attempt} completed`, note: took && `in ${took}` },
  ];
}

function failure(
  { attempt, outcome, error, startedAt, finishedAt }: FailedAttempt,
  last: boolean,
): Event {
  return {
    at: finishedAt,
    tone: "failed",
    title: `Attempt ${attempt} ${OUTCOMES[outcome]}`,
    note: startedAt ? `after ${span(finishedAt.getTime() - startedAt.getTime())}` : undefined,
    body: html`<div class="thrown">${thrown(error, last)}</div>`,
  };
}

function thrown({ name, message, code, stack, cause, errors }: ErrorRecord, open = false): Markup {
  const inner = (text: string, error: ErrorRecord): Markup =>
    html`<div class="cause"><span class="muted">${text}</span>${thrown(error)}</div>`;
  return html`<p><b><bdi>${name}</bdi></b> ${code && html`<code><bdi>${code}</bdi></code>`} <bdi>${message}</bdi></p>
    ${stack && html`<details ${open && "open"}><summary>Stack</summary><pre tabindex="0">${stack}</pre></details>`}
    ${cause && inner("Caused by", cause)}${errors?.map((member) => inner("Among them", member))}`;
}
