import { html } from "hono/html";
import { counted } from "../../admin/format.js";
import { ACTIONS, isAction } from "../actions.js";
import { assetHref } from "../assets/index.js";
import { href, idOf, type Markup, type Page, type Visit } from "../visit.js";
import { notice } from "./elements.js";
import { icon } from "./icons.js";

const SECTIONS = {
  overview: "Overview",
  jobs: "Jobs",
  failures: "Failures",
  schedules: "Schedules",
};

export function layout(visit: Visit, page: Page, nonce: string): Markup {
  const links = Object.entries(SECTIONS).map(
    ([view, text]) =>
      html`<a href="${href({ view })}" aria-current="${view === page.section ? "page" : "false"}">${text}</a>`,
  );
  const searches = `Find by ${["job id", ...visit.columns.slice(0, 2)].join(", ")} or name`;

  return html`<!doctype html>
<html lang="en">
<head>
  <meta charset="utf-8">
  <meta name="viewport" content="width=device-width, initial-scale=1">
  <meta name="robots" content="noindex">
  <title>${page.title} · drizzle-jobs</title>
  <link rel="icon" href="${assetHref("logo")}">
  <link rel="stylesheet" href="${assetHref("styles")}" nonce="${nonce}">
  <script src="${assetHref("script")}" nonce="${nonce}"></script>
</head>
<body>
  <a class="skip button" href="#main">Skip to the content</a>
  <header class="top"><div>
    <a class="brand" href="${href({ view: "overview" })}"><img src="${assetHref("logo")}" alt="" width="24" height="24">drizzle-jobs</a>
    <nav aria-label="Sections">${links}</nav>
    <form role="search">
      <input type="hidden" name="view" value="search">
      ${icon("search")}<input id="search" name="q" type="search" required value="${visit.query.get("q")}" placeholder="${searches}" aria-label="${searches}" aria-keyshortcuts="/"><kbd>/</kbd>
    </form>
    <div class="tools">
      ${visit.readOnly && html`<span class="badge">Read-only</span>`}
      ${page.live && html`<button id="live" class="quiet" aria-pressed="true" title="Keep this page up to date">Live</button>`}
      <button id="theme" class="quiet" aria-label="Switch between light and dark">${icon("theme")}</button>
    </div>
  </div></header>
  <div class="messages" role="status">
    <div id="stale" hidden>${notice("warn", "alert", "This page is out of date: the server does not answer. Trying again…")}</div>
    ${lastAction(visit.query)}
  </div>
  <main id="main" tabindex="-1">${page.body}</main>
</body>
</html>`;
}

// The notice comes from the URL. Only a known action and a number are taken from there, so that
// a crafted link cannot put its own text on the page.
function lastAction(query: URLSearchParams): Markup | undefined {
  const did = query.get("did");
  if (did === "pause") return notice("good", "completed", "Paused. Running jobs will finish.");
  if (did === "resume") return notice("good", "completed", "Resumed.");
  const changed = idOf(query.get("changed"));
  if (!isAction(did) || Number.isNaN(changed)) return undefined;
  if (changed === 0) return notice("info", "alert", "Nothing changed: the jobs had moved on.");
  return notice("good", "completed", `${ACTIONS[did].done} ${counted(changed)}.`);
}
