// The page of one job: why it waits, its trace and data, and the buttons and forms that change it.

import { html } from "hono/html";
import { counted, isInfinite, number } from "../../admin/format.js";
import type { RelatedJob, Span, Trace } from "../../admin/index.js";
import { JobsError } from "../../errors.js";
import { ACTIONS, ALL_ACTIONS } from "../actions.js";
import { newOnce } from "../changes.js";
import {
  badge,
  card,
  confirmLink,
  errorLine,
  factList,
  heading,
  jobLink,
  jobList,
  json,
  nameLink,
  notice,
  whyItWaits,
} from "../parts/elements.js";
import { absoluteTime, relativeTime } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { ranFor } from "../parts/job-table.js";
import { progressCard } from "../parts/progress.js";
import { traceCard, traceOptions } from "../parts/trace.js";
import { sendForm, sendOnce } from "../sending.js";
import { here, href, idOf, LINK, type Markup, type Page, type Visit } from "../visit.js";
import { problem } from "./problem.js";

/** If a job has more open waits than this, each wait's form goes in its row of the trace. */
const FORMS_ON_TOP = 3;

/** `dataText` is the data of a message that was refused, to be shown in its form again. */
export async function jobPage(visit: Visit, dataText?: string): Promise<Page> {
  const id = idOf(visit.query.get("id"));
  const job = Number.isNaN(id) ? undefined : await visit.admin.trace(id, traceOptions(visit.query));
  if (!job) {
    return problem(404, "There is no such job", "It may have been deleted, or not have committed.");
  }

  const has = (value: unknown): boolean => value !== null && value !== undefined;
  const progress = has(job.progress) && progressCard(job.progress);
  const isOver = job.finishedAt !== null;
  const overdue = job.status === "processing" && (job.lockedUntil ?? job.now) <= job.now;
  const took = ranFor(job);
  const open = visit.readOnly ? [] : job.spans.filter(({ wait }) => wait !== null);
  const form = (span: Span): Markup => sendForm(visit, job, span, dataText);
  const isOnTop = open.length <= FORMS_ON_TOP;
  return {
    title: `${job.name} #${id}`,
    section: "jobs",
    live: !isOver,
    body: html`${heading(
      html`<bdi>${job.name}</bdi> <span class="id">#${id}</span> ${badge(job.status)}`,
      html`Enqueued ${relativeTime(job.createdAt, job.now)}${job.caller && html` by ${jobLink(job.caller)}`}${took && ` · ran for ${took}`}`,
      !visit.readOnly && actions(visit, job),
    )}
    <div class="notices">
      ${whyItWaits(job).map((reason) => notice("info", "pending", reason))}
      ${job.status === "failed" && failure(job)}
      ${overdue && notice("warn", "alert", "Its lease has run out. The next worker that handles this name will recover the job.")}
      ${isOver && job.inbox.length > 0 && notice("warn", "inbox", `It never read ${counted(job.inbox.length, "message")}.`)}
    </div>
    ${!isOver && progress}
    ${isOnTop && open.length > 0 && card("Send a message", html`${open.map(form)}`)}
    ${traceCard(visit, job, (span) => !isOnTop && open.includes(span) && form(span))}
    <div class="columns">
      <div>
        ${card("Payload", json(job.payload))}${has(job.result) && card("Result", json(job.result))}${isOver && progress}
      </div>
      <div>
        ${card("Details", facts(visit, job))}
        ${relatives("Depends on", job.parents, job.parentCount)}${relatives("Needed by", job.children, job.childCount)}
      </div>
    </div>`,
  };
}

/**
 * A notice with a failed job's error, since in a long trace the row with the error may be far down.
 */
function failure({ error, attempts, spans }: Trace): Markup {
  const step = spans.findLast(
    ({ name, state }) => state !== "completed" && name === attempts.at(-1)?.error.step,
  );
  const where = step && html` in <a href="#step-${step.number}"><bdi>${step.name}</bdi></a>`;
  return notice(
    "warn",
    "failed",
    html`Failed for good${where}${error && html`: ${errorLine(error)}`}`,
  );
}

/** If the message is refused, the page comes back with the reason, and with what was typed. */
export async function sendFromPage(visit: Visit): Promise<Page | Response> {
  const form = await visit.request.formData().catch(() => undefined);
  const dataText = form?.get("data");
  if (typeof dataText !== "string") {
    const advice =
      "Nothing was sent. If the app parses forms, mount the dashboard in front of that.";
    return problem(400, "The form did not reach the dashboard", advice);
  }
  return sendOnce(visit, dataText).catch(async (error) => {
    if (!(error instanceof JobsError) || error.code === "DATABASE_ERROR") throw error;
    const refusal = notice("warn", "alert", `Nothing was sent. ${error.message}`);
    return { ...(await jobPage(visit, dataText)), status: 400, live: false, notice: refusal };
  });
}

/**
 * The buttons for a job. An action that cannot be undone, or that changes other jobs too, asks
 * first.
 */
function actions(visit: Visit, { id, can, callCount, now }: Trace): Markup[] {
  return ALL_ACTIONS.filter((action) => can[action]).map((action) => {
    if (action === "cancel" || action === "delete" || (action === "retry" && callCount > 0)) {
      return confirmLink(visit, action, { id: String(id) });
    }
    const target = href({ action, id, once: newOnce(now), back: here(visit) });
    return html`<form method="post" action="${target}"><button class="primary" id="${action}">${icon(action)}${ACTIONS[action].label}</button></form>`;
  });
}

function facts({ columns }: Visit, job: Trace): Markup {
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
