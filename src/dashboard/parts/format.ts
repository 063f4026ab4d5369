// Formatting that only the dashboard needs. What it shares with the CLI is in admin/format.ts.
import { html } from "hono/html";
import { isInfinite, relative, utc } from "../../admin/format.js";
import type { Markup } from "../visit.js";

export function compact(value: number): string {
  return value.toLocaleString("en-US", { notation: "compact", maximumFractionDigits: 1 });
}

export function relativeTime(date: Date, now: Date): Markup {
  if (isInfinite(date, now)) return html`${relative(date, now)}`;
  return html`<time datetime="${date.toISOString()}" title="${utc(date)}">${relative(date, now)}</time>`;
}

/** In UTC, until the script puts it in the reader's time zone. */
export function absoluteTime(date: Date, now: Date): Markup {
  if (isInfinite(date, now)) return relativeTime(date, now);
  return html`<time datetime="${date.toISOString()}" title="${utc(date)}" data-local>${utc(date)}</time>`;
}

/** A filter's `since`, which is a time or an age such as "24h". */
export function ageOf(since: string, now: Date): Markup {
  return /^\d{4}-/.test(since) ? absoluteTime(new Date(since), now) : html`${since} ago`;
}

/** An element's id, by which a live update matches the element with its new version. */
export function idFor(kind: string, key: string | number): string {
  return `${kind}-${Buffer.from(String(key)).toString("base64url")}`;
}

export function cut(text: string, max: number): string {
  return text.length > max ? `${text.slice(0, max).toWellFormed()}…` : text;
}
