// Routes an authorized request to a page, an asset or a change, and turns errors into pages.

import { JobsError } from "../errors.js";
import { ASSETS } from "./assets.js";
import { act } from "./changes.js";
import { confirmPage } from "./pages/confirm.js";
import { failuresPage } from "./pages/failures.js";
import { jobPage, sendFromPage } from "./pages/job.js";
import { jobsPage } from "./pages/jobs.js";
import { overviewPage } from "./pages/overview.js";
import { problem } from "./pages/problem.js";
import { schedulesPage } from "./pages/schedules.js";
import { searchPage } from "./pages/search.js";
import { notice } from "./parts/elements.js";
import { layout } from "./parts/layout.js";
import { lastChange } from "./parts/reports.js";
import { isSameOrigin, securityHeaders } from "./security.js";
import type { Page, Visit } from "./visit.js";

const PAGES = new Map<string, (visit: Visit) => Promise<Page | Response>>([
  ["overview", overviewPage],
  ["jobs", jobsPage],
  ["job", (visit) => jobPage(visit)],
  ["failures", failuresPage],
  ["schedules", schedulesPage],
  ["search", searchPage],
  ["confirm", confirmPage],
]);

export async function route(visit: Visit): Promise<Response> {
  const answer = await answerTo(visit).catch(explain);
  if (!("title" in answer)) return answer;

  const nonce = crypto.randomUUID();
  return new Response(String(await layout(visit, answer, nonce)), {
    status: answer.status ?? 200,
    headers: { ...securityHeaders(nonce), "content-type": "text/html; charset=utf-8" },
  });
}

export function refusal(): Response {
  return new Response("You are not allowed to see this page.", {
    status: 403,
    headers: securityHeaders(),
  });
}

async function answerTo(visit: Visit): Promise<Page | Response> {
  const { request, query } = visit;
  const view = query.get("view") ?? "overview";
  if (visit.readOnly && (request.method === "POST" || view === "confirm")) {
    return problem(403, "This dashboard is read-only", "Nothing was changed.");
  }
  if (request.method === "POST") {
    if (isSameOrigin(request)) return (query.get("action") === "send" ? sendFromPage : act)(visit);
    return problem(
      403,
      "This request did not come from the dashboard",
      "Nothing was changed. If a proxy serves this page, have it pass on Host or X-Forwarded-Host.",
    );
  }
  if (request.method !== "GET" && request.method !== "HEAD") {
    return new Response(null, { status: 405, headers: { allow: "GET, HEAD, POST" } });
  }

  const asset = ASSETS.find(({ name }) => name === query.get("asset"));
  if (asset) {
    const caching = { "cache-control": "private, max-age=31536000, immutable" };
    return new Response(asset.text, {
      headers: { ...securityHeaders(), ...caching, "content-type": asset.type },
    });
  }
  const page = query.has("asset") ? undefined : PAGES.get(view);
  if (!page) return problem(404, "There is no such page", "Check the address.");
  const answer = await page(visit);
  if (!("title" in answer)) return answer;
  answer.notice ??= await lastChange(visit);
  // A GET with an `action` means that a login in front of the dashboard has redirected the POST.
  if (query.has("action"))
    answer.notice = notice("warn", "alert", "That change was not made. Try it again.");
  return answer;
}

function explain(error: unknown): Page {
  if (error instanceof JobsError && error.code === "INVALID_OPTION") {
    return problem(400, "That request does not work", error.message);
  }
  if (error instanceof JobsError && error.code === "MISSING_MIGRATION") {
    return problem(503, "The job tables are not ready", error.message);
  }
  console.error("drizzle-jobs: the dashboard could not answer a request.", error);
  // Only the library's own messages are known to hold no data.
  return error instanceof JobsError
    ? problem(503, "The database could not answer", error.message)
    : problem(500, "Something went wrong", "The server's log has the details.");
}
