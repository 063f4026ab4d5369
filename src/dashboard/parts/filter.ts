// Reads a filter of jobs from a page's URL, and describes it in words for the confirmation page.
import { html } from "hono/html";
import type { JobFilter, JobPage, State } from "../../admin/index.js";
import { idOf, LINK, type Markup } from "../visit.js";
import { errorLine, factList } from "./elements.js";
import { ageOf, cut } from "./format.js";

/** The parameters whose text goes into the filter unchanged. */
const AS_TEXT = ["name", "error", "errorText", "call", "message", "since", "olderThan"] as const;
const KNOWN: string[] = [...AS_TEXT, "status", "id", "caller"];

/** The parameters that say which jobs are meant, without the blank ones that a form sends. */
export function filterParams(query: URLSearchParams): URLSearchParams {
  const known = (key: string): boolean => KNOWN.includes(key) || key.startsWith(LINK);
  return new URLSearchParams(
    [...query].filter(([key, value]) => known(key) && value.trim() !== ""),
  );
}

/** The values are not checked here, since the admin API does that. */
export function filterOf(params: URLSearchParams): JobFilter {
  const filter: JobFilter = {};
  for (const [key, value] of params) {
    const part = AS_TEXT.find((one) => one === key);
    if (part) filter[part] = value;
    else if (key === "status") filter.status = statesUnder(statusOf(params) as Status);
    else if (key === "caller") filter.caller = idOf(value);
    else if (key === "id") filter.ids = params.getAll("id").map(idOf);
    else filter.linkText = { ...filter.linkText, [key.slice(LINK.length)]: value };
  }
  return filter;
}

export type Status = State | "pending";

export function statusOf(params: URLSearchParams): Status | undefined {
  return params.get("status")?.trim().toLowerCase() as Status | undefined;
}

/** The dashboard shows as "Waiting" every job that waits for something other than a time or a worker. */
export function statesUnder<Shown extends Status>(status: Shown): (Shown | "awaiting")[] {
  return status === "waiting" ? [status, "awaiting"] : [status];
}

/** The URL parameters for a filter whose spelling `admin.suggest` has corrected. */
export function respelt({ name, linkText = {} }: JobFilter): Record<string, string> {
  const links = Object.entries(linkText).map(([key, value]) => [LINK + key, value]);
  return { ...(name !== undefined && { name }), ...Object.fromEntries(links) };
}

export function described(filter: JobFilter, { jobs, now }: JobPage): Markup {
  const {
    ids,
    name,
    status,
    error,
    errorText,
    since,
    olderThan,
    caller,
    call,
    message,
    linkText = {},
  } = filter;
  const example = jobs[0]?.error;
  const parts: [string, unknown][] = [
    ["Jobs", ids?.map((id) => `#${id}`).join(", ")],
    ["Name", name],
    ["Status", status && [status].flat().join(" or ")],
    ["Last error", error && (example ? html`such as ${errorLine(example)}` : "of one cause")],
    ["Error contains", errorText],
    ["Since", since && ageOf(String(since), now)],
    ["Finished over", olderThan && `${olderThan} ago`],
    ["Called by", caller && `#${caller}`],
    ["In the call", call],
    ["Waiting for", message],
    ...Object.entries(linkText),
  ];
  return factList(
    parts.map(([term, value]) => [term, typeof value === "string" ? cut(value, 500) : value]),
  );
}
