// The details that a row of a trace shows when it is opened: times, error, value and children.
import { html } from "hono/html";
import { isInfinite, number } from "../../admin/format.js";
import type { Call, Span, Trace } from "../../admin/index.js";
import { lengthOf, type Row, tallyOf } from "../../admin/jobs/trace-rows.js";
import type { ErrorRecord } from "../../schema/types.js";
import { href, type Markup, type Visit } from "../visit.js";
import { badge, errorLine, factList, jobLink, json } from "./elements.js";
import { absoluteTime, idFor } from "./format.js";
import { icon } from "./icons.js";

/** How many characters of a stream's text are shown while it runs. */
const TAIL = 20_000;

const VALUES: Partial<Record<Row["kind"], string>> = {
  stream: "Chunks",
  receive: "Data",
  message: "Data",
  call: "Result",
};

export function stepsHref(id: number, first: number, last: number = first): string {
  return `${href({ view: "job", id, first, last })}#trace`;
}

export function spanDetails({ readOnly }: Visit, trace: Trace, row: Row): Markup {
  const { error, span } = row;
  const { id, can } = trace;
  const back = href({ view: "job", id });
  // The link has the step's number, since `redact` may hide its name.
  const retry = span && href({ view: "confirm", action: "retry", id, from: span.number, back });
  return html`${facts(trace, row)}
    ${error && (!span || span.error) && html`<div class="thrown">${thrown(error)}</div>`}
    ${span?.match !== undefined && part("Match", json(span.match))}
    ${valuePart(trace, row)}
    ${span && span.tries.length > 0 && part("Earlier attempts", tries(span, trace.now))}
    ${span?.children && part("Children", html`<div class="tree">${children(span.children)}</div>`)}
    ${retry && can.retry && !readOnly && html`<a class="button" href="${retry}">${icon("retry")}Retry from this step</a>`}`;
}

function part(title: string, body: Markup): Markup {
  return html`<div class="part"><h3>${title}</h3>${body}</div>`;
}

function facts({ now, attempt }: Trace, { kind, span, startedAt, endedAt }: Row): Markup {
  const time = (date: Date | null): Markup | null => date && absoluteTime(date, now);
  if (kind === "message") return factList([["Sent", time(startedAt)]]);
  const ended = span ? span.endedAt : endedAt < now ? endedAt : null;
  const until = span?.state === "waiting" && span.until && !isInfinite(span.until, now);
  return factList([
    [`Step ${number(span?.number ?? 0)}`, span && html`<code>job.${kind}</code>`],
    ["In the race", span?.race?.name],
    ["Started", time(startedAt)],
    ["Ended", time(ended)],
    ["Until", until ? time(span.until) : null],
    ["Job's attempt", attempt > 1 ? span?.attempt : null],
  ]);
}

function valuePart({ id }: Trace, { kind, value, span }: Row): Markup | undefined {
  const title = VALUES[kind] ?? "Value";
  if (span?.isLarge) {
    return part(title, html`<a href="${stepsHref(id, span.number)}">It is large. Show it</a>`);
  }
  if (value === undefined || value === null) return undefined;
  if (kind !== "stream" || typeof value !== "string") return part(title, json(value));
  const isCut = span?.state !== "completed" && value.length > TAIL;
  const text = isCut ? `…${value.slice(-TAIL).toWellFormed()}` : value;
  return part(title, html`<pre class="streamed" tabindex="0">${text}</pre>`);
}

function tries({ tries }: Span, now: Date): Markup {
  return html`<ul class="tries">${tries.map(
    (one) =>
      html`<li><span class="muted">Attempt ${one.attempt}, ${absoluteTime(one.startedAt, now)}, ${lengthOf(one) || "0ms"}</span> <span class="error-line">${errorLine(one.error)}</span></li>`,
  )}</ul>`;
}

/** A call's children, the failed ones first, and their own calls below each. */
function children({ total, counts, jobs, filter }: Call): Markup {
  const list = (status?: string): string => href({ view: "jobs", ...filter, status });
  const tallies = Object.entries(counts).map(([status, count]) => {
    const text = tallyOf({ counts: { [status]: count } });
    return filter
      ? html`<a class="badge ${status}" href="${list(status)}">${text}</a> `
      : html`<span class="badge ${status}">${text}</span> `;
  });
  const items = jobs.map((job) => {
    const below = job.calls?.map(
      (call) => html`<details id="${idFor("call", `${job.id} ${call.step}`)}">
        <summary><code><bdi>${call.step}</bdi></code> ${number(call.total)} × <bdi>${call.name}</bdi>: ${tallyOf(call)}</summary>${children(call)}
      </details>`,
    );
    return html`<li id="child-${job.id}">${jobLink(job)} ${badge(job.status)}
      ${job.error && html`<span class="error-line">${errorLine(job.error)}</span>`}
      ${below ?? html`<span class="muted">may have children</span>`}</li>`;
  });
  const rest = filter && jobs.length < total && html`<li><a href="${list()}">See all</a></li>`;
  return html`${total > 1 && tallies}<ul>${items}${rest}</ul>`;
}

function thrown({ name, message, status, code, stack, cause, errors }: ErrorRecord): Markup {
  const marks = [status, code].filter(Boolean).join(" ");
  const inner = (text: string, error: ErrorRecord): Markup =>
    html`<div class="cause"><span class="muted">${text}</span>${thrown(error)}</div>`;
  return html`<p><b><bdi>${name}</bdi></b> ${marks && html`<code><bdi>${marks}</bdi></code>`} <bdi>${message}</bdi></p>
    ${stack && html`<details><summary>Stack</summary><pre tabindex="0">${stack}</pre></details>`}
    ${cause && inner("Caused by", cause)}${errors?.map((member) => inner("Among them", member))}`;
}
