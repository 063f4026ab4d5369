// The small pieces of HTML that the pages share: links, badges, cards, notices and buttons.

import { html } from "hono/html";
import { errorText, explainJob, type Mentions } from "../../admin/diagnosis/explain.js";
import { number } from "../../admin/format.js";
import type { Action, ErrorSummary, RelatedJob, Trace } from "../../admin/index.js";
import type { JobStatus } from "../../schema/types.js";
import { ACTIONS } from "../actions.js";
import { here, href, type Markup, type Visit } from "../visit.js";
import { cut, idFor, relativeTime } from "./format.js";
import { type Icon, icon } from "./icons.js";

/** Characters of JSON to show. More would make a page slow to draw. */
const MAX_JSON = 100_000;
const JSON_TOKEN = /("(?:[^"\\]|\\.)*":?|-?\d[\d.e+-]*|true|false|null)/;

export function label(status: string): string {
  return status.charAt(0).toUpperCase() + status.slice(1);
}

export function badge(status: JobStatus): Markup {
  return html`<span class="badge ${status}">${icon(status)}${label(status)}</span>`;
}

/** `bdi` keeps right-to-left marks in a name from reordering the text around it. */
export function jobLink({ id, name }: { id: number; name: string }): Markup {
  return html`<a class="job-link" href="${href({ view: "job", id })}"><bdi>${name}</bdi> <span class="id">#${id}</span></a>`;
}

export function nameLink(name: string): Markup {
  return html`<a class="job-link" href="${href({ view: "overview", name })}"><bdi>${name}</bdi></a>`;
}

export function errorLine(error: ErrorSummary): Markup {
  const text = errorText({ ...error, message: String(error.message) });
  return html`<b><bdi>${error.name}</bdi></b> <bdi>${cut(text, 300)}</bdi>`;
}

/** How the sentences of admin/diagnosis/explain.ts mention things on a page. */
export function mentions(name: string, now: Date): Mentions<Markup> {
  const sibling = (id: number): Markup =>
    html`<a class="job-link" href="${href({ view: "job", id })}">#${id}</a>`;
  return {
    name: nameLink(name),
    job: (job) => (job.name === name ? sibling(job.id) : jobLink(job)),
    time: (time) => relativeTime(time, now),
  };
}

export function whyItWaits(job: Trace): Markup[] {
  return explainJob(job, mentions(job.name, job.now)).map((sentence) => html`${sentence}`);
}

/** Leaves out the terms that have no value. */
export function factList(facts: unknown[][]): Markup {
  const rows = facts
    .filter(([, value]) => value !== null && value !== undefined)
    .map(([term, value]) => html`<div><dt>${term}</dt><dd><bdi>${value}</bdi></dd></div>`);
  return html`<dl class="facts">${rows}</dl>`;
}

export function jobList(jobs: RelatedJob[], lastItem?: Markup | false): Markup {
  const items = jobs.map((job) => html`<li>${jobLink(job)}${badge(job.status)}</li>`);
  return html`<ul class="relatives">${items}${lastItem}</ul>`;
}

export function heading(title: Markup | string, note: Markup | string, tools?: unknown): Markup {
  return html`<div class="heading"><div><h1>${title}</h1><p>${note}</p></div><div class="tools">${tools}</div></div>`;
}

export function card(title: string, body: Markup, aside?: Markup | string): Markup {
  return html`<section class="card" id="${idFor("card", title)}"><header><h2>${title}</h2><span>${aside}</span></header>${body}</section>`;
}

export function empty(picture: Icon, title: string, text: Markup | string): Markup {
  return html`<div class="empty">${icon(picture)}<h2>${title}</h2><p>${text}</p></div>`;
}

export function notice(
  tone: "good" | "warn" | "info",
  picture: Icon,
  text: Markup | string,
): Markup {
  return html`<div class="notice ${tone}">${icon(picture)}<p>${text}</p></div>`;
}

/** A row of links of which one is the current choice. */
export function choices<Value extends string | undefined>(
  visit: Visit,
  param: string,
  current: Value,
  values: Value[],
  text: (value: Value) => string = String,
): Markup {
  return html`<nav class="choices" aria-label="Choose the ${param}">${values.map(
    (value) =>
      html`<a href="${here(visit, { [param]: value, after: undefined, before: undefined })}" aria-current="${String(value === current)}">${text(value)}</a>`,
  )}</nav>`;
}

export function hiddenFields(params: Iterable<[string, string]>): Markup[] {
  return [...params].map(
    ([name, value]) => html`<input type="hidden" name="${name}" value="${value}">`,
  );
}

export function pauseButton(visit: Visit, name: string, paused: boolean): Markup | undefined {
  if (visit.readOnly) return undefined;
  const [action, text] = paused ? (["resume", "Resume"] as const) : (["pause", "Pause"] as const);
  return html`<form method="post" action="${href({ action, name, back: here(visit) })}"><button id="${idFor(action, name)}" aria-label="${text} ${name}">${icon(action)}${text}</button></form>`;
}

/** A link to the page that counts the jobs and asks. */
export function confirmLink(visit: Visit, action: Action, filter: Record<string, string>): Markup {
  const target = href({ view: "confirm", action, ...filter, all: "on", back: here(visit) });
  // The id leaves out `since`, which moves with the clock, so that a live update sees the same
  // link.
  const id = idFor(action, JSON.stringify({ ...filter, since: undefined }));
  return html`<a class="button" id="${id}" href="${target}">${icon(action)}${ACTIONS[action].label}</a>`;
}

export function json(value: unknown): Markup {
  const text = JSON.stringify(value, null, 2) ?? "";
  if (text.length > MAX_JSON) {
    return html`<pre tabindex="0">${cut(text, MAX_JSON)}</pre><p class="foot">The first ${number(MAX_JSON)} of ${number(text.length)} characters.</p>`;
  }
  const parts = text.split(JSON_TOKEN).map((part, index) => {
    if (index % 2 === 0) return part;
    const kind = part.endsWith(":") ? "key" : part.startsWith('"') ? "string" : "literal";
    return html`<span class="${kind}">${part}</span>`;
  });
  return html`<pre tabindex="0">${parts}</pre>`;
}
