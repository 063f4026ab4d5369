import { html } from "hono/html";
import { earlierAttempts } from "../../admin/explain.js";
import { isInfinite, number, OUTCOMES, span } from "../../admin/format.js";
import type { FailedAttempt, JobDetails, ReachedWait } from "../../admin/index.js";
import type { ErrorRecord, JobStatus } from "../../schema/types.js";
import type { Markup } from "../visit.js";
import { errorLine, jobLink, json, whyItWaits } from "./elements.js";
import { absoluteTime, idFor } from "./format.js";
import { icon } from "./icons.js";
import { ranFor } from "./job-table.js";

interface Event {
  /** Tells it from the job's other events. */
  key: string;
  at: Date;
  tone: JobStatus;
  title: Markup | string;
  note?: string | undefined;
  body?: Markup | undefined;
  /** In place of the body, among the events of other jobs. */
  brief?: Markup | undefined;
}

/** All that has happened to a job, in order. */
export function timeline(job: JobDetails): Markup {
  const steps = job.steps
    .filter(({ kind }) => kind === "step")
    .map(
      ({ name, value, finishedAt }): Event => ({
        key: `step ${name} ${finishedAt.getTime()}`,
        at: finishedAt,
        tone: "completed",
        title: html`Step ${named(name)} finished`,
        body: folded("Its value", value),
      }),
    );
  const earlier = earlierAttempts(job);
  const note = earlier && html`<p class="foot">${earlier}</p>`;
  return html`${list(eventsOf(job, steps), job.now)}${note}`;
}

/** The same for several jobs in one line of time, without their steps. It ends with what they wait for. */
export function sharedTimeline(jobs: JobDetails[], now: Date): Markup {
  const events = jobs.flatMap((job) => {
    const own = eventsOf(job, []);
    const why = whyItWaits(job).map((reason) => html`${reason} `);
    const brief = html`<div class="why">${why}</div>`;
    if (why.length > 0) own.push({ key: "now", at: now, tone: "waiting", title: "Now", brief });
    return own.map((event) => ({
      ...event,
      key: `${job.id} ${event.key}`,
      title: html`${jobLink(job)} · ${event.title}`,
      body: event.brief,
    }));
  });
  return list(events.sort(byTime), now);
}

function byTime(a: Event, b: Event): number {
  return a.at.getTime() - b.at.getTime();
}

function eventsOf(job: JobDetails, steps: Event[]): Event[] {
  const source = job.tickAt ? "Enqueued by its schedule" : "Enqueued";
  const title = job.caller ? html`Called by ${jobLink(job.caller)}` : source;
  const later = [
    ...job.attempts.map((attempt) => failure(attempt, attempt === job.attempts.at(-1))),
    ...steps,
    ...job.waits.flatMap((wait) => waiting(wait, job.now)),
    ...job.inbox.map(
      ({ name, data, sentAt }): Event => ({
        key: `message ${name} ${sentAt.getTime()}`,
        at: sentAt,
        tone: "pending",
        title: html`The message ${named(name)} came`,
        note: job.finishedAt ? "never received" : "not received yet",
        body: folded("Its data", data),
      }),
    ),
    ...ending(job),
  ];
  return [{ key: "enqueued", at: job.createdAt, tone: "pending", title }, ...later.sort(byTime)];
}

function list(events: Event[], now: Date): Markup {
  return html`<ol class="timeline">${events.map(
    ({ key, at, tone, title, note, body }) => html`<li id="${idFor("event", key)}">
      <span class="mark ${tone}">${icon(tone)}</span>
      <div><p><b>${title}</b> <span class="muted">${note}</span>${absoluteTime(at, now)}</p>${body}</div>
    </li>`,
  )}</ol>`;
}

function named(name: string): Markup {
  return html`<code><bdi>${name}</bdi></code>`;
}

function folded(summary: string, value: unknown): Markup | undefined {
  if (value === undefined || value === null) return undefined;
  return html`<details><summary>${summary}</summary>${json(value)}</details>`;
}

function waiting(wait: ReachedWait, now: Date): Event[] {
  const { kind, startedAt, until, messages, received, children, endedAt } = wait;
  const step = named(wait.step);
  const length = until && !wait.woken && span(until.getTime() - startedAt.getTime());
  let [began, ended] = [
    html`Sleep ${step} began`,
    html`Sleep ${step} ${wait.woken ? "was ended by hand" : "ended"}`,
  ];
  if (kind === "receive") {
    began = html`Began to wait for ${messages.map((name, at) => html`${at > 0 && " or "}${named(name)}`)}`;
    ended = received ? html`Received ${named(received.name)}` : html`No message came for ${step}`;
  } else if (children) {
    began = html`Called ${number(children.count)} × ${named(children.name)}`;
    ended = html`The children of ${step} finished`;
  }
  if (wait.lostRace) ended = html`${step} lost its race`;
  const isFar = until !== null && isInfinite(until, now);
  const note = length && !isFar ? `${kind === "sleep" ? "for" : "for up to"} ${length}` : undefined;
  const key = `${wait.step} ${startedAt.getTime()}`;
  const start: Event = { key: `began ${key}`, at: startedAt, tone: "waiting", title: began, note };
  if (!endedAt) return [start];
  const body = folded("Its data", received?.data);
  return [start, { key: `ended ${key}`, at: endedAt, tone: "completed", title: ended, body }];
}

function ending(job: JobDetails): Event[] {
  const { status: tone, attempt, lockedAt, finishedAt } = job;
  if (tone === "processing" && lockedAt) {
    const note = `running for ${span(job.now.getTime() - lockedAt.getTime())}`;
    return [{ key: "started", at: lockedAt, tone, title: `Attempt ${attempt} started`, note }];
  }
  if (!finishedAt) return [];
  const end = { key: "finished", at: finishedAt, tone };
  if (tone === "failed") return [{ ...end, title: "Failed for good" }];
  if (tone === "cancelled") return [{ ...end, title: "Cancelled" }];
  const took = ranFor(job);
  return [{ ...end, title: `Attempt ${attempt} completed`, note: took && `in ${took}` }];
}

function failure(
  { attempt, outcome, error, startedAt, finishedAt }: FailedAttempt,
  last: boolean,
): Event {
  return {
    key: `attempt ${attempt} ${finishedAt.getTime()}`,
    at: finishedAt,
    tone: "failed",
    brief: html`<p class="error-line">${errorLine(error)}</p>`,
    title: `Attempt ${attempt} ${OUTCOMES[outcome]}`,
    note: startedAt ? `after ${span(finishedAt.getTime() - startedAt.getTime())}` : undefined,
    body: html`<div class="thrown">${thrown(error, last)}</div>`,
  };
}

function thrown(error: ErrorRecord, open = false): Markup {
  const { name, message, stack, cause, errors } = error;
  const code = [error.status, error.code].filter(Boolean).join(" ");
  const inner = (text: string, error: ErrorRecord): Markup =>
    html`<div class="cause"><span class="muted">${text}</span>${thrown(error)}</div>`;
  return html`<p><b><bdi>${name}</bdi></b> ${code && html`<code><bdi>${code}</bdi></code>`} <bdi>${message}</bdi></p>
    ${stack && html`<details ${open && "open"}><summary>Stack</summary><pre tabindex="0">${stack}</pre></details>`}
    ${cause && inner("Caused by", cause)}${errors?.map((member) => inner("Among them", member))}`;
}
