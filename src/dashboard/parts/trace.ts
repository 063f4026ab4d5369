// A job's trace: a row for each step, with a bar on one time axis. span-details.ts has what a row opens to.
// The bars are SVG, because the content security policy allows no style attribute.
import { html } from "hono/html";
import { counted, number } from "../../admin/format.js";
import type { Span, Trace, TraceOptions } from "../../admin/index.js";
import { MAX_SPANS } from "../../admin/jobs/trace.js";
import { leftOut, lengthOf, type Row, rangeOf, rowsOfTrace } from "../../admin/jobs/trace-rows.js";
import { href, idOf, type Markup, type Visit } from "../visit.js";
import { type Axis, axisOf, workOf } from "./axis.js";
import { card, errorLine, hiddenFields } from "./elements.js";
import { absoluteTime, cut } from "./format.js";
import { type Icon, icon } from "./icons.js";
import { spanDetails, stepsHref } from "./span-details.js";

/** A job with fewer steps needs no search. */
const SEARCHED_FROM = 15;

/** The part of the trace that the page's address asks for. */
export function traceOptions(query: URLSearchParams): TraceOptions {
  const whole = (key: string): number | undefined =>
    query.has(key) ? idOf(query.get(key)) : undefined;
  return {
    first: whole("first"),
    last: whole("last"),
    find: query.get("find")?.trim() || undefined,
    failed: query.has("failed") || undefined,
  };
}

/** `formOf` gives the form that belongs in a span's row, if any. */
export function traceCard(visit: Visit, trace: Trace, formOf: (span: Span) => unknown): Markup {
  const options = traceOptions(visit.query);
  const isWhole = Object.values(options).every((value) => value === undefined);
  const rows = rowsOfTrace(trace, isWhole);
  const axis = axisOf(rows);
  const opened = toOpen(trace, rows);
  const isLong = trace.stepCount > MAX_SPANS;
  const byName = new Map(trace.spans.map((span) => [span.name, span]));

  const items = rows.map((row) => {
    const head = rowHead(row, axis, depthOf(row.span, byName), isLong);
    const { key, tone, kind, fold, span } = row;
    if (fold) {
      const target = stepsHref(trace.id, fold.first, fold.last);
      return html`<li id="${key}" class="${tone}"><a class="row fold" href="${target}">${head}</a></li>`;
    }
    return html`<li id="${key}" class="${tone}"><details ${opened.has(row) && "open"}>
      <summary class="row is-${kind}">${head}</summary>
      <div class="more">${spanDetails(visit, trace, row)}${span && formOf(span)}</div>
    </details></li>`;
  });
  const notes = [
    ...(axis.cuts.length > 0
      ? ["Shaded stretches, in which the job only waited, are shortened."]
      : []),
    ...(isWhole ? leftOut(trace) : []),
  ];
  const list = html`${axisHead(trace, axis)}<ol>${items}</ol>`;
  return card(
    "Trace",
    html`<div class="trace" id="trace">
      ${(trace.stepCount >= SEARCHED_FROM || !isWhole) && tools(trace, options, isWhole)}
      ${rows.length > 0 ? list : html`<p class="foot">No step matches.</p>`}
      ${neighbours(trace, options)}
      ${notes.length > 0 && html`<p class="foot">${notes.join(" ")}</p>`}
    </div>`,
    trace.stepCount > 0 ? counted(trace.stepCount, "step") : "",
  );
}

/**
 * The rows that start open: the error that stopped the job, running streams, and a step that is
 * shown alone.
 */
function toOpen({ status }: Trace, rows: Row[]): Set<Row | undefined> {
  const failures = rows.filter(({ tone, fold }) => tone === "failed" && !fold);
  // If a step's error failed the job, that step's row is opened, since it has the button to retry
  // from there.
  const last = failures.at(-1);
  const culprit = failures.findLast(({ span }) => span && span.name === last?.error?.step) ?? last;
  return new Set([
    status === "failed" || (status !== "completed" && !culprit?.span?.kept) ? culprit : undefined,
    ...rows.filter(({ kind, tone }) => kind === "stream" && tone === "processing"),
    rows.length === 1 && rows[0]?.span ? rows[0] : undefined,
  ]);
}

/** How far a span's row is indented: one level for each race that it is in, up to two. */
function depthOf(span: Span | undefined, byName: Map<string, Span>): number {
  if (!span?.race) return 0;
  return byName.get(span.race.name)?.race ? 2 : 1;
}

function rowHead(row: Row, axis: Axis, depth: number, isNumbered: boolean): Markup {
  const { kind, title, note, tone, error, span } = row;
  return html`<span class="label depth-${depth}">
      <span class="kind">${icon(iconOf(row))}<span class="unseen">${kind}, ${span?.state ?? tone}:</span></span>
      <span class="words">
        ${span?.race && html`<bdi class="branch">${cut(span.race.branch, 40)}</bdi>`}
        <bdi class="name">${title}</bdi> <bdi class="note">${note}</bdi>
        ${error && html`<span class="error-line">${errorLine(error)}</span>`}
      </span>
      ${isNumbered && span && html`<span class="place">${number(span.number)}</span>`}
    </span>
    <span class="length">${lengthOf(row)}</span>
    <svg class="bar" aria-hidden="true"><use href="#trace-grid"/>${bars(row, axis)}</svg>`;
}

function iconOf({ kind, tone }: Row): Icon {
  if (kind === "message") return "inbox";
  const isPlain = kind === "step" || kind === "attempt" || kind === "queued";
  return isPlain || tone === "processing" ? tone : kind;
}

/** Work is a solid bar, and waiting a thin one. */
function bars(row: Row, axis: Axis): Markup[] {
  const bar = (kind: string, from: number, to: number): Markup => {
    const [x, end] = [axis.place(new Date(from)), axis.place(new Date(to))];
    return html`<rect class="${kind}" x="${percent(x)}" width="${percent(Math.max(end - x, 0.001))}" height="12"/>`;
  };
  const whole = [+row.startedAt, +row.endedAt] as const;
  if (row.kind === "message") return [bar("work", ...whole)];
  const tries = row.span?.tries.length ?? 0;
  const work = workOf(row);
  return [
    ...(work.length === 0 || tries > 0 ? [bar("wait", ...whole)] : []),
    ...work.map((one, place) => bar(place < tries ? "work failed" : "work", ...one)),
  ];
}

function axisHead({ now }: Trace, { start, ticks, cuts }: Axis): Markup {
  const anchor = (at: number): string => (at === 0 ? "start" : at === 1 ? "end" : "middle");
  return html`<div class="row axis">
    <span class="label">${absoluteTime(start, now)}</span>
    <svg class="bar" aria-hidden="true">
      <defs><g id="trace-grid">
        ${cuts.map(({ from, to }) => html`<rect class="cut" x="${percent(from)}" width="${percent(to - from)}" height="100%"/>`)}
        ${ticks.map(({ at }) => html`<line class="tick" x1="${percent(at)}" x2="${percent(at)}" y2="100%"/>`)}
      </g></defs>
      ${ticks.map(({ at, label }) => html`<text x="${percent(at)}" y="50%" text-anchor="${anchor(at)}">${label}</text>`)}
    </svg>
  </div>`;
}

function tools({ id, failedCount }: Trace, options: TraceOptions, isWhole: boolean): Markup {
  const { first = 1, last } = options;
  const link = (text: string, isCurrent: boolean, failed?: "on"): Markup =>
    html`<a href="${href({ view: "job", id, failed })}#trace" aria-current="${String(isCurrent)}">${text}</a>`;
  return html`<div class="tools">
    <nav class="choices" aria-label="Choose the steps">
      ${link("All steps", isWhole)}${last !== undefined && html`<a href="#trace" aria-current="true">${rangeOf(first, last)}</a>`}${failedCount > 0 && link(`${number(failedCount)} failed or retried`, options.failed === true, "on")}
    </nav>
    <form action="#trace" autocomplete="off">
      ${hiddenFields(Object.entries({ view: "job", id: String(id) }))}
      <input id="find" name="find" type="search" maxlength="200" value="${options.find}" placeholder="Find a step by name" aria-label="Find a step by name">
    </form>
  </div>`;
}

/** Links to the steps before and after a part of the trace. */
function neighbours({ id, spans, stepCount }: Trace, options: TraceOptions): Markup | undefined {
  const { first = 1, last, find, failed } = options;
  const button = (text: string, target: string): Markup =>
    html`<a class="button" href="${target}">${text}</a>`;
  if (find !== undefined || failed) {
    const after = spans[MAX_SPANS - 1]?.number;
    const next = href({
      view: "job",
      id,
      find,
      failed: failed ? "on" : undefined,
      first: (after ?? 0) + 1,
    });
    return after
      ? html`<div class="pager">${button("Later matches", `${next}#trace`)}</div>`
      : undefined;
  }
  if (last === undefined) return undefined;
  const size = Math.max(100, last - first + 1);
  return html`<div class="pager">
    ${first > 1 && button("Earlier", stepsHref(id, Math.max(1, first - size), first - 1))}
    ${last < stepCount && button("Later", stepsHref(id, last + 1, Math.min(stepCount, last + size)))}
  </div>`;
}

function percent(share: number): string {
  return `${(100 * share).toFixed(2)}%`;
}
