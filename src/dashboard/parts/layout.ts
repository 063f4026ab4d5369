// The frame around every page: the head, the navigation, the search box and the notices.

import { html } from "hono/html";
import { assetHref } from "../assets.js";
import { here, href, type Markup, type Page, type Visit } from "../visit.js";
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
    <form role="search" autocomplete="off">
      <input type="hidden" name="view" value="search">
      ${icon("search")}<input id="search" name="q" type="search" required value="${visit.query.get("q")}" placeholder="${searches}" aria-label="${searches}" aria-keyshortcuts="/"><kbd>/</kbd>
    </form>
    <div class="tools">
      ${visit.readOnly && html`<span class="badge">Read-only</span>`}
      ${page.live && html`<button id="live" class="quiet" aria-pressed="true">Live</button>`}
      <button id="theme" class="quiet" aria-label="Switch between light and dark">${icon("theme")}</button>
    </div>
  </div></header>
  <div class="messages" role="status">
    ${page.live && outOfDate(visit)}
    ${page.notice}
  </div>
  <main id="main" tabindex="-1" class="${(page.settles || page.notice) && "settling"}" data-drizzle-jobs>${page.body}</main>
</body>
</html>`;
}

/** The script shows one of these if a refresh fails. */
function outOfDate(visit: Visit): Markup {
  const warning = (id: string, why: Markup): Markup =>
    html`<div id="${id}" hidden>${notice("warn", "alert", html`This page is out of date: ${why}`)}</div>`;
  return html`${warning("stale", html`the server does not answer. Trying again…`)}
    ${warning("signed-out", html`your login has ended. <a href="${here(visit)}">Sign in again</a>`)}`;
}
