// The Jobs page: a filtered list, in which jobs can be selected for a bulk action.

import { html } from "hono/html";
import { keepBadValue } from "../../admin/filters/filter.js";
import { STATES } from "../../admin/filters/states.js";
import { withoutHash } from "../../admin/filters/user-input.js";
import { counted, formatCount } from "../../admin/format.js";
import type { Action, Count, JobFilter, JobPage } from "../../admin/index.js";
import { JobsError } from "../../errors.js";
import { FINISHED } from "../../schema/types.js";
import { ACTIONS, ALL_ACTIONS } from "../actions.js";
import { choices, empty, heading, hiddenFields, label } from "../parts/elements.js";
import { filterOf, filterParams, respelt, type Status, statusOf } from "../parts/filter.js";
import { ageOf, cut } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { jobTable } from "../parts/job-table.js";
import { redirect } from "../security.js";
import { here, href, LINK, type Markup, type Page, type Visit } from "../visit.js";

const AGES = ["1h", "24h", "7d", "30d"];
const FIRST_PAGE = { after: undefined, before: undefined };

const APPLIES_TO: Record<Action, Status[]> = {
  retry: ["failed", "cancelled"],
  runNow: ["pending", "scheduled"],
  wake: ["pending", "scheduled", "waiting"],
  // A failed job that blocks its `fifoKey` is cancelled from its own page.
  cancel: ["pending", "due", "scheduled", "awaiting", "waiting", "processing"],
  delete: ["pending", ...STATES.filter((state) => state !== "processing")],
};

export async function jobsPage(visit: Visit): Promise<Page | Response> {
  const { admin, query } = visit;
  const params = filterParams(query);
  const filter = filterOf(params);
  const status = statusOf(params);
  const place = {
    after: query.get("after") ?? undefined,
    before: query.get("before") ?? undefined,
  };
  // A mistyped value is shown beside the form, where it can be put right.
  const found = await admin.list(filter, place).catch(keepBadValue);

  let list: Markup;
  if (found instanceof JobsError || found.jobs.length === 0) {
    const meant = await admin.suggest(filter).catch(() => undefined);
    const spellings = Object.entries(meant ? respelt(meant) : {});
    const other = here(visit, { ...Object.fromEntries(spellings), ...FIRST_PAGE });
    const differs = spellings.filter(
      ([key, value]) => value !== withoutHash(params.get(key) ?? ""),
    );
    if (meant && differs.length === 0) return redirect(other);
    const offer =
      meant &&
      html` Did you mean <a href="${other}"><bdi>${differs.map(([, value]) => value).join(", ")}</bdi></a>?`;
    list = html`<div class="card">${nothing(found, params.size > 0 || isPaged(visit), offer)}</div>${pager(visit, found instanceof JobsError ? {} : found)}`;
  } else {
    const isWhole = !found.next && !isPaged(visit);
    const count: Count = isWhole
      ? { value: found.jobs.length, precision: "exact" }
      : await admin.count(filter);
    list = html`${results(visit, params, found, count)}${pager(visit, found)}`;
  }

  const tabs: (Status | undefined)[] = [
    undefined,
    ...(status === "pending" || status === "awaiting" ? [status] : []),
    ...STATES.filter((state) => state !== "awaiting"),
  ];
  return {
    title: "Jobs",
    section: "jobs",
    status: found instanceof JobsError ? 400 : 200,
    body: html`${heading(
      "Jobs",
      orderOf(status),
      choices(visit, "status", status, tabs, (one) => label(one ?? "all")),
    )}
      ${filterForm(visit, params, filter, found instanceof JobsError ? undefined : found.now)}${list}`,
  };
}

function orderOf(status: Status | undefined): string {
  if (/^(pending|due|scheduled|awaiting)$/.test(status ?? ""))
    return "The first to be due comes first.";
  const finished = FINISHED.some((one) => one === status);
  return finished ? "The last to finish comes first." : "The newest comes first.";
}

// The form needs `autocomplete="off"`. Otherwise Back restores its old values by position, which
// can put them in the wrong fields.
function filterForm(visit: Visit, params: URLSearchParams, filter: JobFilter, now?: Date): Markup {
  const field = (text: string, name: string, known: string[] = []): Markup =>
    html`<label>${text}<input name="${name}" value="${params.get(name)}" ${known[0] && html`list="known-${name}"`} placeholder="Any" autocapitalize="off" spellcheck="false"></label>
      ${known[0] && html`<datalist id="known-${name}">${known.map((value) => html`<option value="${value}"></option>`)}</datalist>`}`;
  const messages = [...visit.context.registry.messages.keys()].sort();
  const age = (text: string, name: string): Markup => {
    const current = params.get(name);
    const options = [...new Set([...AGES, ...(current && now ? [current] : [])])].map(
      (value) =>
        html`<option value="${value}" ${value === current && "selected"}>${ageOf(value, now ?? new Date())}</option>`,
    );
    return html`<label>${text}<select name="${name}"><option value="">Any time</option>${options}</select></label>`;
  };
  const chip = (text: Markup | string, ...names: string[]): Markup => {
    const without = Object.fromEntries(names.map((name) => [name, undefined]));
    return html`<span class="chip">${text}<a href="${here(visit, { ...without, ...FIRST_PAGE })}" aria-label="Remove the filter by ${names[0]}">${icon("cancel")}</a></span>`;
  };
  const kept = [...params].filter(([key]) => /^(status|error|caller|call)$/.test(key));
  return html`<form class="filters" autocomplete="off">
    ${hiddenFields([["view", "jobs"], ...kept])}
    ${field("Name", "name", visit.names)}${visit.columns.map((key) => field(key, LINK + key))}
    ${field("Error contains", "errorText")}
    ${(messages[0] || filter.message) && field("Waits for message", "message", messages)}
    ${age("Since", "since")}${age("Finished before", "olderThan")}
    <button>Filter</button>
    ${filter.error && chip("One cause of error", "error")}
    ${params.has("caller") && chip(html`<a href="${href({ view: "job", id: filter.caller })}">Children of #${filter.caller}</a>`, "caller", "call")}
    ${filter.call && chip(html`Call <bdi>${cut(filter.call, 60)}</bdi>`, "call")}
    ${params.size > 0 && html`<a class="button quiet" href="${href({ view: "jobs" })}">Clear</a>`}
  </form>`;
}

function nothing(
  found: JobPage | JobsError,
  isFiltered: boolean,
  offer: Markup | undefined,
): Markup {
  if (found instanceof JobsError) {
    return empty(
      "alert",
      "This filter does not work",
      html`${found.message.replace(/^list: /, "")}${offer}`,
    );
  }
  if (found.next || found.previous)
    return empty("search", "None so far", "There are more jobs to look through.");
  return isFiltered
    ? empty("search", "No job matches", offer ?? "A job has to match every filter.")
    : empty("inbox", "No jobs yet", "A job shows up here once its transaction commits.");
}

function isPaged({ query }: Visit): boolean {
  return query.has("after") || query.has("before");
}

function pager(visit: Visit, { next, previous }: Partial<JobPage> = {}): Markup {
  return html`<nav class="pager" aria-label="Pages">
    ${isPaged(visit) && (previous || !next) && html`<a class="button" href="${here(visit, FIRST_PAGE)}">First page</a>`}
    ${previous && html`<a class="button" rel="prev" href="${here(visit, { ...FIRST_PAGE, before: previous })}">Previous page</a>`}
    ${next && html`<a class="button" rel="next" href="${here(visit, { ...FIRST_PAGE, after: next })}">Next page</a>`}
  </nav>`;
}

function results(visit: Visit, params: URLSearchParams, page: JobPage, count: Count): Markup {
  const atLeast = formatCount({ ...count, value: Math.max(count.value, page.jobs.length) });
  const total = html`<b>${count.precision === "exact" ? counted(count.value) : `${atLeast} jobs`}</b>`;
  if (visit.readOnly) {
    return html`<div class="card"><header><span>${total}</span></header>${jobTable(page, visit.columns)}</div>`;
  }
  const status = statusOf(params);
  const buttons = ALL_ACTIONS.filter(
    (action) => !status || APPLIES_TO[action].includes(status),
  ).map(
    (action) =>
      html`<button name="action" value="${action}">${icon(action)}${ACTIONS[action].label}</button>`,
  );
  // Ids in the address are not passed on, or they would be added to the ids that are ticked.
  const scope = params.has("id") ? [] : [...params];
  return html`<form class="card" id="selection" autocomplete="off">
    ${hiddenFields([["view", "confirm"], ["back", here(visit)], ...scope])}
    <header>
      <div>${total}${scope.length > 0 && html`<label><input type="checkbox" name="all">Select all that match</label>`}<output></output></div>
      <div class="tools">${buttons}</div>
    </header>
    ${jobTable(page, visit.columns, true)}
  </form>`;
}
