// A filter of jobs, as a page's address has it and as a page describes it.
import { html } from "hono/html";
import type { JobFilter, JobPage } from "../../admin/index.js";
import type { JobStatus } from "../../schema/types.js";
import { idOf, LINK, type Markup } from "../visit.js";
import { errorLine, factList } from "./elements.js";
import { ageOf, cut } from "./format.js";

/** The parameters that say which jobs are meant, without the blank ones that a form sends. */
export function filterParams(query: URLSearchParams): URLSearchParams {
  const known = (key: string): boolean =>
    ["name", "status", "error", "id", "caller", "since", "olderThan"].includes(key) ||
    key.startsWith(LINK);
  return new URLSearchParams(
    [...query].filter(([key, value]) => known(key) && value.trim() !== ""),
  );
}

/** The values are not checked here, since the admin API does that. */
export function filterOf(params: URLSearchParams): JobFilter {
  const filter: JobFilter = {};
  for (const [key, value] of params) {
    if (key === "name" || key === "error" || key === "since" || key === "olderThan")
      filter[key] = value;
    else if (key === "status") filter.status = value.trim().toLowerCase() as JobStatus;
    else if (key === "caller") filter.caller = idOf(value);
    else if (key === "id") filter.ids = params.getAll("id").map(idOf);
    else filter.linkText = { ...filter.linkText, [key.slice(LINK.length)]: value };
  }
  return filter;
}

/** The parameters of a filter that `admin.suggest` has respelt. */
export function respelt({ name, linkText = {} }: JobFilter): Record<string, string> {
  const links = Object.entries(linkText).map(([key, value]) => [LINK + key, value]);
  return { ...(name !== undefined && { name }), ...Object.fromEntries(links) };
}

export function described(filter: JobFilter, { jobs, now }: JobPage): Markup {
  const { ids, name, status, error, since, olderThan, caller, linkText = {} } = filter;
  const example = jobs[0]?.error;
  const parts: [string, unknown][] = [
    ["Jobs", ids?.map((id) => `#${id}`).join(", ")],
    ["Name", name],
    ["Status", status],
    ["Last error", error && (example ? html`such as ${errorLine(example)}` : "of one cause")],
    ["Since", since && ageOf(String(since), now)],
    ["Finished over", olderThan && `${olderThan} ago`],
    ["Called by", caller && `#${caller}`],
    ...Object.entries(linkText),
  ];
  return factList(
    parts.map(([term, value]) => [term, typeof value === "string" ? cut(value, 500) : value]),
  );
}
