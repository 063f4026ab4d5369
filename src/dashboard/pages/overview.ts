// The Overview page: warnings, counts and charts, for the whole queue or for one job name.

import { html } from "hono/html";
import { BEHIND, isUnserved, routineWaits, troubleOf } from "../../admin/diagnosis/explain.js";
import { sumOf } from "../../admin/figures/stats.js";
import { counted, formatCount, span } from "../../admin/format.js";
import type { Count, NameStats, Series, State, Stats } from "../../admin/index.js";
import { charts, sparkline } from "../parts/charts.js";
import {
  card,
  choices,
  empty,
  heading,
  mentions,
  nameLink,
  notice,
  pauseButton,
} from "../parts/elements.js";
import { statesUnder } from "../parts/filter.js";
import { idFor } from "../parts/format.js";
import { icon } from "../parts/icons.js";
import { href, type Markup, type Page, type Visit } from "../visit.js";
import { failureTable } from "./failures.js";
import { problem } from "./problem.js";

const WINDOWS = ["15m", "1h", "6h", "24h", "7d"];
/** Any further warnings are collapsed. */
const MAX_WARNINGS = 3;

const STATES: [State, string][] = [
  ["due", "Due"],
  ["processing", "Processing"],
  ["scheduled", "Scheduled"],
  ["waiting", "Waiting"],
  ["failed", "Failed"],
  ["completed", "Completed"],
];

export async function overviewPage(visit: Visit): Promise<Page> {
  const { admin, query } = visit;
  const name = query.get("name") ?? undefined;
  const window = WINDOWS.find((one) => one === query.get("window")) ?? "1h";
  const [stats, series, failures] = await Promise.all([
    admin.stats(),
    admin.series({ name, window, points: window === "7d" ? 56 : 60 }),
    name === undefined ? undefined : admin.failures({ name, window }),
  ]);
  const one = stats.names.find((entry) => entry.name === name);
  if (name !== undefined && !one) {
    return problem(404, "No job has this name", "It is neither defined nor in the database.");
  }

  const shown = one ?? stats.total;
  const windows = choices(visit, "window", window, WINDOWS);
  const top = one
    ? heading(
        html`<bdi>${one.name}</bdi>${tags(one)}`,
        html`<a href="${href({ view: "jobs", name })}">All its jobs</a> · <a href="${href({ view: "schedules", name })}">Its schedules</a>`,
        [pauseButton(visit, one.name, one.paused), windows],
      )
    : heading("Overview", counted(stats.names.length, "job name"), windows);
  const inexact = Object.values(shown.counts).some((count) => count.precision !== "exact");

  return {
    title: name ?? "Overview",
    section: "overview",
    live: true,
    notice: lastPause(visit, stats),
    body: html`${top}
      <div class="notices">${warnings(one ? [one] : stats.names, stats.now)}${one && waitNotices(one, stats.now)}</div>
      ${tiles(
        shown,
        name,
        (one ? [one] : stats.names).some(({ blocked }) => blocked),
      )}
      ${charts(series, window)}
      ${failures ? card("Failures", failureTable(visit, failures, window)) : nameTable(visit, stats, series)}
      ${(inexact || series.estimated) && html`<p class="foot">Where jobs are too many to count quickly, ~ marks an estimate from a sample and + a lower bound.</p>`}`,
  };
}

/**
 * The notice after a pause or a resume. It shows only if the name really is in that state, since
 * anyone can craft such a URL.
 */
function lastPause({ query }: Visit, { names }: Stats): Markup | undefined {
  const entry = names.find(({ name }) => name === query.get("of"));
  if (!entry || query.get("did") !== (entry.paused ? "pause" : "resume")) return undefined;
  const name = html`<bdi>${entry.name}</bdi>`;
  const text = entry.paused
    ? html`Paused ${name}. Running jobs will finish.`
    : html`Resumed ${name}.`;
  return notice("good", "completed", text);
}

function warnings(names: NameStats[], now: Date): Markup {
  const all = names
    .flatMap((entry) => troubleOf(entry, mentions(entry.name, now)))
    .sort((a, b) => Number(b.isStuck) - Number(a.isStuck) || b.wait - a.wait)
    .map(({ text }) => notice("warn", "pending", html`${text}`));
  const rest = all.splice(MAX_WARNINGS);
  const summary = counted(rest.length, "more warning");
  return html`${all}${rest.length > 0 && html`<details id="warnings"><summary>${summary}</summary>${rest}</details>`}`;
}

/** Why a name's jobs are not running, where that is no cause for a warning. */
function waitNotices(entry: NameStats, now: Date): Markup[] {
  const mention = mentions(entry.name, now);
  return routineWaits(entry, mention).map((text) => notice("info", "pending", html`${text}`));
}

function countOf({ counts }: Stats["total"], state: State): Count {
  return sumOf(statesUnder(state).map((part) => counts[part]));
}

function listOf(status: State, name: string | undefined): string {
  return href({ view: "jobs", name, status });
}

function tiles(shown: Stats["total"], name: string | undefined, isBlocked: boolean): Markup {
  const { counts, oldestWait } = shown;
  const notes: Partial<Record<State, string>> = {
    due: oldestWait === null ? "none" : `oldest for ${span(oldestWait)}`,
    processing: "held by a worker",
    scheduled: "for a later time",
    waiting: isBlocked ? "some are blocked" : "for a job or a message",
    failed: "out of attempts",
    completed: `${formatCount(counts.cancelled)} cancelled`,
  };
  return html`<div class="card tiles">${STATES.map(
    ([state, text]) =>
      html`<a href="${listOf(state, name)}"><span class="legend ${state}">${text}</span><b>${formatCount(countOf(shown, state))}</b><small>${notes[state]}</small></a>`,
  )}</div>`;
}

function tags(entry: NameStats): Markup {
  const { paused, defined, blocked, failingSchedules, why } = entry;
  const isLimited = why.due?.waitingFor.some(({ kind }) => kind === "limit" || kind === "keyLimit");
  const warn = (text: string): Markup => html` <span class="badge warn">${text}</span>`;
  return html`${blocked && warn("Blocked")}${failingSchedules && warn("Schedule fails")}${isUnserved(entry) && warn("No worker")}${isLimited && html` <span class="badge">At its limit</span>`}${paused && html` <span class="badge paused">${icon("pause")}Paused</span>`}${
    !defined &&
    html` <span class="badge" title="This app's queue has no definition of this name">Not defined</span>`
  }`;
}

function nameTable(visit: Visit, { names }: Stats, series: Series): Markup {
  if (names.length === 0) {
    const text = html`Define one with <code>queue.define("name")</code>, and it shows up here.`;
    return html`<div class="card">${empty("inbox", "No jobs yet", text)}</div>`;
  }
  const activity = new Map(series.names.map(({ name, points }) => [name, points]));
  const rows = names.map((entry) => {
    const { name, oldestWait } = entry;
    const cells = STATES.map(([state, text]) => {
      const count = countOf(entry, state);
      return count.value === 0
        ? html`<td class="number zero">${formatCount(count)}</td>`
        : html`<td class="number" data-label="${text}"><a class="count ${state}" href="${listOf(state, name)}">${formatCount(count)}</a></td>`;
    });
    const wait =
      oldestWait === null
        ? html`<td class="number zero">–</td>`
        : html`<td class="number ${oldestWait > BEHIND ? "late" : ""}" data-label="Oldest wait">${span(oldestWait)}</td>`;
    return html`<tr id="${idFor("name", name)}">
      <th scope="row">${nameLink(name)}${tags(entry)}</th>
      <td class="activity">${sparkline(activity.get(name) ?? [])}</td>
      ${wait}${cells}
      <td class="actions">${pauseButton(visit, name, entry.paused)}</td>
    </tr>`;
  });
  return html`<div class="card scroll"><table>
    <thead><tr>
      <th>Name</th><th>Activity</th><th class="number">Oldest wait</th>
      ${STATES.map(([, text]) => html`<th class="number">${text}</th>`)}
      <th><span class="unseen">Actions</span></th>
    </tr></thead>
    <tbody>${rows}</tbody>
  </table></div>`;
}
