import { html } from "hono/html";
import { counted } from "../../admin/format.js";
import type { JobFilter } from "../../admin/index.js";
import { ACTIONS, changeOf } from "../actions.js";
import { cut } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { here, href, type Markup, type Page, type Visit } from "../visit.js";

export async function confirmPage(visit: Visit): Promise<Page> {
  const { action, filter } = changeOf(visit.query);
  const { count, maxId } = await visit.admin.plan(action, filter);
  const { label, effect } = ACTIONS[action];
  const jobs = counted(count, visit.query.has("did") ? "more job" : "job");
  const change = action === "runNow" ? `Run ${jobs} now` : `${label} ${jobs}`;
  const title = count > 0 ? `${change}?` : "No job would change";
  const back = href({}, new URLSearchParams(visit.query.get("back") ?? "view=jobs"));
  const tone = action === "delete" || action === "cancel" ? "danger" : "primary";

  return {
    title,
    section: "jobs",
    body: html`<form class="card dialog" method="post" action="${here(visit, { view: undefined, maxId })}">
      <h1>${title}</h1>
      <p class="muted">${effect}</p>
      <dl class="facts">${described(filter)}</dl>
      <div class="tools">
        <a class="button" href="${back}">Go back</a>
        ${count > 0 && html`<button class="${tone}">${icon(action)}${change}</button>`}
      </div>
    </form>`,
  };
}

function described({ ids, name, status, error, linkText = {} }: JobFilter): Markup[] {
  const parts = [
    ["Jobs", ids?.map((id) => `#${id}`).join(", ")],
    ["Name", name],
    ["Status", status],
    ["Last error", error && "of the kind that you chose"],
    ...Object.entries(linkText),
  ];
  return parts
    .filter(([, value]) => value !== undefined)
    .map(
      ([term, value]) =>
        html`<div><dt>${term}</dt><dd><bdi>${cut(String(value), 500)}</bdi></dd></div>`,
    );
}
