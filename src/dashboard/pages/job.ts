import { html } from "hono/html";
import { explainWait, number } from "../../admin/format.js";
import type { Action, JobDetails, RelatedJob } from "../../admin/index.js";
import { ACTIONS } from "../actions.js";
import {
  badge,
  card,
  confirmLink,
  heading,
  jobLink,
  json,
  nameLink,
  notice,
} from "../parts/elements.js";
import { absoluteTime, relativeTime } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { timeline } from "../parts/timeline.js";
import { here, href, idOf, LINK, type Markup, type Page, type Visit } from "../visit.js";
import { problem } from "./problem.js";

export async function jobPage(visit: Visit): Promise<Page> {
  const id = idOf(visit.query.get("id"));
  const job = Number.isNaN(id) ? undefined : await visit.admin.get(id);
  if (!job) {
    return problem(404, "There is no such job", "It may have been deleted, or not have committed.");
  }

  const data = (title: string, value: unknown): Markup | false =>
    value !== null && value !== undefined && card(title, json(value));
  const mentions = {
    name: nameLink(job.name),
    job: jobLink,
    time: (time: Date) => relativeTime(time, job.now),
  };
  const overdue = job.status === "processing" && (job.lockedUntil ?? job.now) <= job.now;
  return {
    title: `${job.name} #${id}`,
    section: "jobs",
    live: job.finishedAt === null,
    body: html`${heading(
      html`<bdi>${job.name}</bdi> <span class="id">#${id}</span> ${badge(job.status)}`,
      html`Enqueued ${relativeTime(job.createdAt, job.now)}`,
      !visit.readOnly && actions(visit, job),
    )}
    <div class="notices">
      ${job.waitingFor.map((reason) => notice("info", "pending", html`${explainWait(reason, mentions)}`))}
      ${overdue && notice("warn", "alert", "Its lease has run out. The next worker that handles this name will put it back in line.")}
    </div>
    <div class="columns">
      <div>
        ${card("Timeline", timeline(job))}
        ${card("Payload", json(job.payload))}${data("Result", job.result)}${data("Progress", job.progress)}
      </div>
      <div>
        ${card("Details", facts(visit, job))}
        ${relatives("Parents", job.parents, job.parentCount)}${relatives("Children", job.children, job.childCount)}
      </div>
    </div>`,
  };
}

function actions(visit: Visit, { id, can }: JobDetails): Markup[] {
  const possible = (Object.keys(ACTIONS) as Action[]).filter((action) => can[action]);
  return possible.map((action) =>
    action === "cancel" || action === "delete"
      ? confirmLink(visit, action, { id: String(id) })
      : html`<form method="post" action="${href({ action, id, back: here(visit) })}"><button class="primary">${icon(action)}${ACTIONS[action].label}</button></form>`,
  );
}

function facts({ columns }: Visit, job: JobDetails): Markup {
  const time = (date: Date | null): Markup | null => date && absoluteTime(date, job.now);
  const links = Object.entries(job.linkText).map(([key, value]) => [
    key,
    value !== null && columns.includes(key)
      ? html`<a href="${href({ view: "jobs", [LINK + key]: value })}">${value}</a>`
      : value,
  ]);
  const rows = [
    ["Name", nameLink(job.name)],
    ...links,
    ["Attempts", job.attempt],
    ["Failures", job.maxAttempts ? `${job.failures} of ${job.maxAttempts} allowed` : job.failures],
    ["Workers lost", job.lostWorkers || null],
    ["Priority", job.priority],
    ["uniqueKey", job.uniqueKey],
    ["fifoKey", job.fifoKey],
    ["Limit key", job.limitKey],
    ["Tick", time(job.tickAt)],
    ["Due", time(job.runAt)],
    ["Lease ends", time(job.lockedUntil)],
    ["Finished", time(job.finishedAt)],
  ];
  return html`<dl class="facts">${rows
    .filter(([, value]) => value !== null)
    .map(([term, value]) => html`<div><dt>${term}</dt><dd><bdi>${value}</bdi></dd></div>`)}</dl>`;
}

function relatives(title: string, jobs: RelatedJob[], count: number): Markup | false {
  const items = jobs.map((job) => html`<li>${jobLink(job)}${badge(job.status)}</li>`);
  const shown = jobs.length < count ? `${jobs.length} of ${number(count)}` : String(count);
  return count > 0 && card(title, html`<ul class="relatives">${items}</ul>`, shown);
}
