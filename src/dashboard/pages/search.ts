import { html } from "hono/html";
import { JobsError } from "../../errors.js";
import { card, empty, heading } from "../parts/elements.js";
import { cut } from "../parts/format.js";
import { jobTable } from "../parts/job-table.js";
import {
  filterOf,
  href,
  idOf,
  LINK,
  type Markup,
  type Page,
  tryList,
  type Visit,
} from "../visit.js";

/** Tries the text as a value of each of the app's columns, as a job's id and as a name. */
export async function searchPage(visit: Visit): Promise<Page> {
  const { query, columns } = visit;
  const text = (query.get("q") ?? "").trim();
  const id = text.replace(/^#/, "");
  const tries: [title: string, param: string, value: string][] = columns.map((key) => [
    `Jobs with ${key} ${text}`,
    LINK + key,
    text,
  ]);
  if (!Number.isNaN(idOf(id))) tries.push([`Job #${id}`, "id", id]);
  tries.push([`Jobs named ${text}`, "name", text]);

  const sections: Markup[] = [];
  for (const [title, param, value] of tries) {
    const filter = filterOf(new URLSearchParams([[param, value]]));
    const page = await tryList(visit, filter, { limit: 20 });
    // An error means that the text is no value of this column's type, so no job has it.
    if (page instanceof JobsError || page.jobs.length === 0) continue;
    const all = html`<a href="${href({ view: "jobs", [param]: value })}">${page.next ? "See all" : "Open as a list"}</a>`;
    sections.push(card(title, jobTable(page, columns), all));
  }

  const searched = ["job id", ...columns].join(", ");
  const nothing = empty("search", "Nothing found", `No ${searched} or name is exactly this.`);
  return {
    title: "Search",
    section: "jobs",
    body: html`${heading("Search", html`<bdi>${cut(text, 200)}</bdi>`)}
      ${sections.length > 0 ? sections : html`<div class="card">${nothing}</div>`}`,
  };
}
