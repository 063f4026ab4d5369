// The page that shows how many jobs a change would touch, and asks for confirmation.

import { html } from "hono/html";
import { DONE, explainLeft } from "../../admin/diagnosis/explain.js";
import { counted, number } from "../../admin/format.js";
import type { JobPage } from "../../admin/index.js";
import { ACTIONS } from "../actions.js";
import { ask, backOf, type Change, receiptOf } from "../changes.js";
import { jobList, notice } from "../parts/elements.js";
import { described, filterOf, filterParams } from "../parts/filter.js";
import { cut } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { report } from "../parts/reports.js";
import { redirect } from "../security.js";
import { href, type Markup, type Page, type Visit } from "../visit.js";
import { problem } from "./problem.js";

const FROM_A_STEP =
  "That step and all after it are forgotten, and run again with all their effects. This cannot be undone.";

/** Asks before a change. Back or a reload shows the same confirmation, or the change's result. */
export async function confirmPage(visit: Visit): Promise<Page | Response> {
  if (!visit.query.has("change")) {
    const change = crypto.randomUUID();
    await ask(visit, change);
    return redirect(href({ view: "confirm", change }));
  }
  const receipt = await receiptOf(visit, "change");
  if (!receipt || !("work" in receipt.content)) {
    return problem(410, "This confirmation has expired", "Choose the jobs again, for a new count.");
  }

  const { turn, underWay, content: change } = receipt;
  const { action, todo } = change.work;
  const { label, effect } = ACTIONS[action];
  const asked = new URLSearchParams(change.asked);
  const jobs = counted(todo.length, turn > 0 ? "more job" : "job");
  const from = change.from === undefined ? "" : ` from ${JSON.stringify(cut(change.from, 40))}`;
  const words = action === "runNow" ? `Run ${jobs} now` : `${label} ${jobs}${from}`;
  const isOpen = todo.length > 0 && !underWay;
  const closed = turn > 0 ? "This has been done" : "No job would change";
  const title = isOpen ? `${words}?` : underWay ? "This has been started" : closed;
  const tone = action === "delete" || action === "cancel" ? "danger" : "primary";
  const examples = await visit.admin.list({ ids: change.examples });
  const target = href({ view: "confirm", change: visit.query.get("change") as string, turn });
  const hasNext = change.found.more && todo.length === 0 && !underWay;

  return {
    title,
    section: "jobs",
    settles: true,
    body: html`<form class="card dialog" method="post" action="${target}">
      <h1>${title}</h1>
      ${underWay && notice("warn", "alert", "Its result is not known yet. If a reload shows no result, the change was cut off part-way, so check the jobs.")}
      ${change.error ? notice("warn", "alert", change.error) : turn > 0 && report(change)}
      ${isOpen && html`<p class="muted">${from ? FROM_A_STEP : effect}</p>`}
      ${turn === 0 && remarks(change)}
      ${described(filterOf(filterParams(asked)), examples)}
      ${turn === 0 && preview(examples, change.found.count)}
      <div class="tools">
        <a class="button" href="${href({}, backOf(asked))}">Go back</a>
        ${hasNext && html`<a class="button" href="${href({}, asked)}">Count the next ones</a>`}
        ${isOpen && html`<button class="${tone}">${icon(action)}${words}</button>`}
      </div>
    </form>`,
  };
}

function remarks({ found: { children, left, more }, work }: Change): Markup[] {
  return [
    children > 0 &&
      `${counted(children, "child job")} will be ${DONE[work.action].toLowerCase()} too.`,
    explainLeft(left),
    more && "More jobs match. They can be counted after these.",
  ].flatMap((text) => (text ? html`<p>${text}</p>` : []));
}

function preview({ jobs }: JobPage, count: number): Markup | false {
  const rest =
    count > jobs.length && html`<li class="muted">and ${number(count - jobs.length)} more</li>`;
  return jobs.length > 0 && jobList(jobs, rest);
}
