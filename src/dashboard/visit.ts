// What every page gets and returns, and the helpers that build the dashboard's URLs.

import type { html } from "hono/html";
import type { Context } from "../admin/context.js";
import type { Admin } from "../admin/index.js";

/** Escaped HTML. Only the `html` template makes it, so text cannot pass for it. */
export type Markup = ReturnType<typeof html>;

/** One authorized request. */
export interface Visit {
  request: Request;
  query: URLSearchParams;
  /** The admin API, with `redact` applied. It lacks `get`, which would read every step of a job. */
  admin: Omit<Admin, "get">;
  /** For making changes. What a page shows comes from `admin`, which redacts. */
  context: Context;
  /** The app's own columns that can be searched. */
  columns: string[];
  /** The names that the queue defines. */
  names: string[];
  readOnly: boolean;
}

export interface Page {
  title: string;
  /** The navigation entry that it belongs under. */
  section?: "overview" | "jobs" | "failures" | "schedules";
  body: Markup;
  status?: number;
  /** True if the browser should keep it up to date. */
  live?: boolean;
  /** A notice of what the last change did, if the page has its own. */
  notice?: Markup | undefined;
  /**
   * True if a double click that opened this page could land on one of its buttons. The buttons then
   * ignore the pointer for a moment.
   */
  settles?: boolean;
}

type Params = Record<string, string | number | undefined>;

/** A link within the dashboard. It is only a query string, so it works at any path and behind a proxy. */
export function href(params: Params, base?: URLSearchParams): string {
  const query = new URLSearchParams(base);
  for (const [key, value] of Object.entries(params)) {
    if (value === undefined) query.delete(key);
    else query.set(key, String(value));
  }
  return `?${query}`;
}

/** The link to the current page, without the parameters that make or report a change. */
export function here({ query }: Visit, changes: Params = {}): string {
  const passing = ["did", "of", "action", "wait", "as", "once"].map((key) => [key, undefined]);
  return href({ ...Object.fromEntries(passing), ...changes }, query);
}

/** Starts a parameter that filters by one of the app's columns: `link.orderId=42`. */
export const LINK = "link.";

/**
 * Parses an id. Anything but digits gives NaN, whereas `Number` would read "" as 0 and "0x10" as
 * 16.
 */
export function idOf(text: string | null): number {
  return /^\d{1,15}$/.test(text ?? "") ? Number(text) : Number.NaN;
}
