// The Search page. It tries the text as a job's id, as a job's name and as a value of each of the
// app's columns, and shows whatever matches.

import { html } from "hono/html";
import { keepBadValue } from "../../admin/filters/filter.js";
import { withoutHash } from "../../admin/filters/user-input.js";
import { counted, loosely } from "../../admin/format.js";
import type { JobPage, JobSummary, Trace } from "../../admin/index.js";
import { JobsError } from "../../errors.js";
import { card, empty, heading } from "../parts/elements.js";
import { filterOf, respelt } from "../parts/filter.js";
import { cut } from "../parts/format.js";
import { jobTable } from "../parts/job-table.js";
import { sharedTimeline } from "../parts/timeline.js";
import { href, idOf, LINK, type Markup, type Page, type Visit } from "../visit.js";

const MAX_JOBS = 20;
const MAX_LABEL = 80;

/** One way to understand the search text: a filter's parameter, and a value for it. */
type Reading = [param: string, value: string];

export async function searchPage(visit: Visit): Promise<Page> {
  const { query, columns } = visit;
  const text = (query.get("q") ?? "").trim();
  const sections = new Map<string, Markup>();
  for (const reading of readingsOf(text, columns)) {
    const found = await find(visit, reading);
    if (!found || sections.has(titleOf(found.reading))) continue;
    const failures = await hiddenFailures(visit, found.reading, found.page);
    sections.set(
      titleOf(found.reading),
      html`${failures}${await section(visit, found.reading, found.page)}`,
    );
  }

  const searched = ["job id", ...columns].join(", ");
  const nothing = empty(
    "search",
    "Nothing found",
    `The text was tried as a whole ${searched} and name.`,
  );
  return {
    title: "Search",
    section: "jobs",
    body: html`${heading("Search", html`<bdi>${cut(text, 200)}</bdi>`)}
      ${sections.size > 0 ? [...sections.values()] : html`<div class="card">${nothing}</div>`}`,
  };
}

/** All the ways to understand the search text. A label, as in "order 42", names the column. */
function readingsOf(text: string, columns: string[]): Reading[] {
  const asId = (value: string): Reading[] => {
    const id = withoutHash(value);
    return Number.isNaN(idOf(id)) ? [] : [["id", id]];
  };
  // The label and the value can both have spaces in them, so it tries every place between the two.
  const gaps = text.slice(0, MAX_LABEL).matchAll(/[\s:=#]+|(?<=\p{L})(?=\d)/gu);
  const labelled = [...gaps].flatMap(({ 0: gap, index }) => {
    const word = text.slice(0, index);
    const value = text.slice(index + gap.length).replace(/^["'“](.+)["'”]$/, "$1");
    const means = (key: string): boolean => stem(key) === stem(word);
    return [
      ...columns.filter(means).map((key): Reading => [LINK + key, value]),
      ...(means("job") || loosely(word) === "id" ? asId(value) : []),
    ];
  });
  return [
    ...labelled,
    ...columns.map((key): Reading => [LINK + key, text]),
    ...asId(text),
    ["name", text],
  ];
}

/** "orderId", "Order", "order no" and "orders" are alike. */
function stem(word: string): string {
  return loosely(word).replace(/(?<=.)(id|no|number|name|s)$/, "");
}

async function find(
  visit: Visit,
  [param, given]: Reading,
): Promise<{ reading: Reading; page: JobPage } | undefined> {
  const filterFor = (value: string) => filterOf(new URLSearchParams([[param, value]]));
  const meant = await visit.admin.suggest(filterFor(given)).catch(() => undefined);
  const value = (meant && respelt(meant)[param]) ?? given;
  const page = await visit.admin.list(filterFor(value), { limit: MAX_JOBS }).catch(keepBadValue);
  // An error means that the text is no value of this column's type, so no job has it.
  if (page instanceof JobsError || page.jobs.length === 0) return undefined;
  return { reading: [param, value], page };
}

function titleOf([param, value]: Reading): string {
  if (param === "id") return `Job #${value}`;
  return param === "name"
    ? `Jobs named ${value}`
    : `Jobs with ${param.slice(LINK.length)} ${value}`;
}

/** The failed jobs that a search for one of the app's rows would not show: earlier ones, and the children of its jobs. */
async function hiddenFailures(
  { admin, columns }: Visit,
  reading: Reading,
  page: JobPage,
): Promise<Markup | false> {
  if (!reading[0].startsWith(LINK)) return false;
  const failed = new Map<number, JobSummary>();
  for (const filter of [
    filterOf(new URLSearchParams([reading])),
    ...page.jobs.map(({ id }) => ({ caller: id })),
  ]) {
    const { jobs } = await admin.list({ ...filter, status: "failed" }, { limit: MAX_JOBS + 1 });
    for (const job of jobs) failed.set(job.id, job);
  }
  if ([...failed.keys()].every((id) => page.jobs.some((job) => job.id === id))) return false;
  const jobs = [...failed.values()].slice(0, MAX_JOBS);
  const count = failed.size > MAX_JOBS ? `Over ${counted(MAX_JOBS)}` : counted(failed.size);
  return card(
    `${count} failed`,
    jobTable({ ...page, jobs }, columns),
    `${titleOf(reading)}, and their children`,
  );
}

async function section(visit: Visit, reading: Reading, page: JobPage): Promise<Markup> {
  const [param, value] = reading;
  const text = page.next ? `These are the latest ${MAX_JOBS}. See all` : "Open as a list";
  const all = html`<a href="${href({ view: "jobs", [param]: value })}">${text}</a>`;
  if (!param.startsWith(LINK)) return card(titleOf(reading), jobTable(page, visit.columns), all);

  // The traces are read one at a time, so that a search takes one of the app's connections and not
  // twenty.
  const jobs: Trace[] = [];
  for (const { id } of page.jobs.toReversed()) {
    const job = await visit.admin.trace(id);
    if (job) jobs.push(job);
  }
  return card(titleOf(reading), sharedTimeline(jobs, page.now), all);
}
