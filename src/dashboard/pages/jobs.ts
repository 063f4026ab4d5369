import { html } from "hono/html";
import type { Action, JobFilter, JobPage } from "../../admin/index.js";
import { JobsError } from "../../errors.js";
import { JOB_STATUSES, type JobStatus } from "../../schema/types.js";
import { ACTIONS } from "../actions.js";
import { choices, empty, heading, hiddenFields, label } from "../parts/elements.js";
import { icon } from "../parts/icons.js";
import { jobTable } from "../parts/job-table.js";
import {
  filterOf,
  filterParams,
  here,
  href,
  LINK,
  type Markup,
  type Page,
  tryList,
  type Visit,
} from "../visit.js";

const APPLIES_TO: Record<Action, readonly JobStatus[]> = {
  retry: ["failed", "cancelled"],
  runNow: ["pending", "waiting"],
  cancel: ["pending", "waiting", "processing"],
  delete: JOB_STATUSES.filter((status) => status !== "processing"),
};

export async function jobsPage(visit: Visit): Promise<Page> {
  const { query } = visit;
  const params = filterParams(query);
  const filter = filterOf(params);
  const status = filter.status as JobStatus | undefined;
  // A mistyped value is shown beside the form, where it can be put right.
  const found = await tryList(visit, filter, { after: query.get("after") ?? undefined });
  const statuses = choices(visit, "status", status, [undefined, ...JOB_STATUSES], (one) =>
    label(one ?? "all"),
  );
  return {
    title: "Jobs",
    section: "jobs",
    status: found instanceof JobsError ? 400 : 200,
    body: html`${heading("Jobs", orderOf(status), statuses)}
      ${filterForm(visit, params, filter)}
      ${
        found instanceof JobsError
          ? html`<div class="card">${empty("alert", "This filter does not work", found.message)}</div>`
          : results(visit, params, found, status)
      }`,
  };
}

function orderOf(status: JobStatus | undefined): string {
  if (status === "pending") return "The first to be due comes first.";
  const finished = status === "completed" || status === "failed" || status === "cancelled";
  return finished ? "The last to finish comes first." : "The newest comes first.";
}

function filterForm(visit: Visit, params: URLSearchParams, filter: JobFilter): Markup {
  const field = (text: string, name: string): Markup =>
    html`<label>${text}<input name="${name}" value="${params.get(name)}" ${name === "name" && html`list="names"`} placeholder="Any" autocapitalize="off" spellcheck="false"></label>`;
  const kept = [...params].filter(([key]) => key === "status" || key === "error");
  return html`<form class="filters">
    ${hiddenFields([["view", "jobs"], ...kept])}
    ${field("Name", "name")}${visit.columns.map((key) => field(key, LINK + key))}
    <datalist id="names">${visit.names.map((name) => html`<option value="${name}"></option>`)}</datalist>
    <button>Filter</button>
    ${filter.error && html`<a class="button" href="${here(visit, { error: undefined, after: undefined })}" aria-label="Show jobs with any error">One kind of error${icon("cancel")}</a>`}
    ${params.size > 0 && html`<a class="button quiet" href="${href({ view: "jobs" })}">Clear</a>`}
  </form>`;
}

function results(visit: Visit, params: URLSearchParams, page: JobPage, status?: JobStatus): Markup {
  const paged = visit.query.has("after");
  const pager = html`<nav class="pager" aria-label="Pages">
    ${paged && html`<a class="button" href="${here(visit, { after: undefined })}">First page</a>`}
    ${page.next && html`<a class="button" rel="next" href="${here(visit, { after: page.next })}">Next page</a>`}
  </nav>`;
  if (page.jobs.length === 0) {
    const nothing =
      params.size > 0 || paged
        ? empty("search", "No job matches", "Names and values have to match exactly.")
        : empty("inbox", "No jobs yet", "A job shows up here once its transaction commits.");
    return html`<div class="card">${nothing}</div>${pager}`;
  }
  if (visit.readOnly) return html`<div class="card">${jobTable(page, visit.columns)}</div>${pager}`;

  const buttons = (Object.keys(ACTIONS) as Action[])
    .filter((action) => !status || APPLIES_TO[action].includes(status))
    .map(
      (action) =>
        html`<button name="action" value="${action}">${icon(action)}${ACTIONS[action].label}</button>`,
    );
  // Ids in the address are not passed on, or they would be added to the ids that are ticked.
  const scope = params.has("id") ? [] : [...params];
  const unticked = scope.length > 0 ? "Every job that matches" : "Select jobs, or set a filter";
  return html`<form class="card" id="selection" data-filtered="${String(scope.length > 0)}">
    ${hiddenFields([["view", "confirm"], ["back", here(visit)], ...scope])}
    <header><output data-unticked="${unticked}">${unticked}</output><div class="tools">${buttons}</div></header>
    ${jobTable(page, visit.columns, true)}
  </form>${pager}`;
}
