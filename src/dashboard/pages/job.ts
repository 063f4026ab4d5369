import { html } from "hono/html";
import { isInfinite, number } from "../../admin/format.js";
import type { JobDetails, RelatedJob } from "../../admin/index.js";
import { shapeOf } from "../../admin/send.js";
import { JobsError } from "../../errors.js";
import { ACTIONS, ALL_ACTIONS } from "../actions.js";
import { newOnce } from "../changes.js";
import { callTree } from "../parts/call-tree.js";
import {
  badge,
  card,
  confirmLink,
  factList,
  heading,
  jobLink,
  jobList,
  json,
  nameLink,
  notice,
  whyItWaits,
} from "../parts/elements.js";
import { absoluteTime, idFor, relativeTime } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { progressCard } from "../parts/progress.js";
import { timeline } from "../parts/timeline.js";
import { awaitedBy, sendOnce } from "../sending.js";
import { here, href, idOf, LINK, type Markup, type Page, type Visit } from "../visit.js";
import { problem } from "./problem.js";

/** `typed` is the data of a message that was refused. */
export async function jobPage(visit: Visit, typed?: string): Promise<Page> {
  const id = idOf(visit.query.get("id"));
  const job = Number.isNaN(id) ? undefined : await visit.admin.get(id);
  if (!job) {
    return problem(404, "There is no such job", "It may have been deleted, or not have committed.");
  }

  const has = (value: unknown): boolean => value !== null && value !== undefined;
  const progress = has(job.progress) && progressCard(job.progress, job.status === "completed");
  const isOver = job.finishedAt !== null;
  const overdue = job.status === "processing" && (job.lockedUntil ?? job.now) <= job.now;
  const made = job.waits.filter(({ children }) => children).length;
  const calls =
    made > job.calls.length ? `the last ${job.calls.length} of ${number(made)} calls` : "";
  return {
    title: `${job.name} #${id}`,
    section: "jobs",
    live: !isOver,
    body: html`${heading(
      html`<bdi>${job.name}</bdi> <span class="id">#${id}</span> ${badge(job.status)}`,
      html`Enqueued ${relativeTime(job.createdAt, job.now)}${job.caller && html` by ${jobLink(job.caller)}`}`,
      !visit.readOnly && actions(visit, job),
    )}
    <div class="notices">
      ${whyItWaits(job).map((reason) => notice("info", "pending", reason))}
      ${overdue && notice("warn", "alert", "Its lease has run out. The next worker that handles this name will put it back in line.")}
    </div>
    ${!isOver && progress}
    <div class="columns">
      <div>
        ${!visit.readOnly && !isOver && sendForms(visit, job, typed)}
        ${job.calls.length > 0 && card("Children", html`<div class="tree">${callTree(id, job.calls)}</div>`, calls)}
        ${card("Timeline", timeline(job))}
        ${card("Payload", json(job.payload))}${has(job.result) && card("Result", json(job.result))}${isOver && progress}
      </div>
      <div>
        ${card("Details", facts(visit, job))}
        ${relatives("Depends on", job.parents, job.parentCount)}${relatives("Needed by", job.children, job.childCount)}
      </div>
    </div>`,
  };
}

/** If the message is refused, the page comes back with the reason, and with what was typed. */
export async function sendFromPage(visit: Visit): Promise<Page | Response> {
  const typed = String((await visit.request.formData()).get("data") ?? "");
  return sendOnce(visit, typed).catch(async (error) => {
    if (!(error instanceof JobsError) || error.code === "DATABASE_ERROR") throw error;
    const refusal = notice("warn", "alert", `Nothing was sent. ${error.message}`);
    return { ...(await jobPage(visit, typed)), status: 400, live: false, notice: refusal };
  });
}

// As multipart, which the body parsers that apps put in front of every route leave alone.
function sendForms(visit: Visit, job: JobDetails, typed: string | undefined): Markup[] {
  const { id, now } = job;
  return awaitedBy(job, now.getTime()).map((message) => {
    const shape = shapeOf(visit.context, message);
    const target = href({ view: "job", id, action: "send", message, once: newOnce(now) });
    return card(
      `Send "${message}"`,
      html`<form class="send" id="${idFor("send", message)}" method="post" enctype="multipart/form-data" action="${target}" autocomplete="off">
        <label><span>Its data as JSON${shape ? html`: <code>${shape}</code>` : ", if it has any"}</span><textarea name="data" spellcheck="false" autocapitalize="off">${visit.query.get("message") === message && typed}</textarea></label>
        <button class="primary">${icon("send")}Send <bdi>${message}</bdi></button>
      </form>`,
    );
  });
}

/** What cannot be undone, or reaches other jobs, asks first. */
function actions(visit: Visit, { id, can, calls, now }: JobDetails): Markup[] {
  return ALL_ACTIONS.filter((action) => can[action]).map((action) => {
    if (action === "cancel" || action === "delete" || (action === "retry" && calls.length > 0)) {
      return confirmLink(visit, action, { id: String(id) });
    }
    const target = href({ action, id, once: newOnce(now), back: here(visit) });
    return html`<form method="post" action="${target}"><button class="primary" id="${action}">${icon(action)}${ACTIONS[action].label}</button></form>`;
  });
}

function facts({ columns }: Visit, job: JobDetails): Markup {
  const time = (date: Date | null): Markup | null => date && absoluteTime(date, job.now);
  const links = Object.entries(job.linkText).map(([key, value]) => [
    key,
    value !== null && columns.includes(key)
      ? html`<a href="${href({ view: "jobs", [LINK + key]: value })}">${value}</a>`
      : value,
  ]);
  return factList([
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
    ["Due", isInfinite(job.runAt, job.now) ? "no set time" : time(job.runAt)],
    ["Lease ends", time(job.lockedUntil)],
    ["Finished", time(job.finishedAt)],
  ]);
}

function relatives(title: string, jobs: RelatedJob[], count: number): Markup | false {
  const shown = jobs.length < count ? `${jobs.length} of ${number(count)}` : String(count);
  return count > 0 && card(title, jobList(jobs), shown);
}
