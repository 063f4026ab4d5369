// The flags that select jobs, which `list` and the commands that change jobs share.

import type { Command } from "commander";
import { loosely } from "../../admin/format.js";
import type { JobFilter } from "../../admin/index.js";
import type { App } from "../app.js";
import { misuse } from "../errors.js";
import { jobId, moment, once, pairs, type Status, statuses, timeSpan } from "./arguments.js";

const MAX_LISTED = 30;

export interface FilterFlags {
  name?: string;
  status?: Status[];
  where?: [string, string][];
  caller?: number;
  call?: string;
  message?: string;
  error?: string;
  olderThan?: number;
  since?: string | number;
}

export function withFilter(command: Command): Command {
  return command
    .option("-n, --name <name>", "only jobs of this name", once(String))
    .option("-s, --status <statuses>", "only these statuses, such as failed,cancelled", statuses)
    .option("-w, --where <column=value>", "only jobs with this value in a column of yours", pairs)
    .option("--caller <id>", "only the children of this job", once(jobId))
    .option("--call <step>", "with --caller, only the children of this call", once(String))
    .option("--message <name>", "only jobs that wait for this message", once(String))
    .option("--error <text>", "only jobs whose last error contains this text", once(String))
    .option("--older-than <duration>", "only jobs that finished this long ago", once(timeSpan))
    .option(
      "--since <duration or time>",
      "only jobs enqueued or finished since then",
      once(moment),
    );
}

/** Turns the flags into an admin filter, which has a key only for each flag that was given. */
export async function readFilter(app: App, flags: FilterFlags): Promise<JobFilter> {
  const { name, status, where, caller, call, message, error, olderThan, since } = flags;
  const filter: JobFilter = {};
  if (name !== undefined) filter.name = await jobName(app, name);
  if (status) filter.status = status;
  if (caller !== undefined) filter.caller = caller;
  if (call !== undefined) filter.call = call;
  if (message !== undefined)
    filter.message = resolveName("message", message, [...app.registry.messages.keys()]);
  if (error !== undefined) filter.errorText = error;
  // The unit is added because a small number without one is refused as an age.
  if (olderThan !== undefined) filter.olderThan = `${olderThan}ms`;
  if (since !== undefined) filter.since = since;
  if (!where) return filter;

  const columns = where.map(([key, value]) => [
    resolveName("column", key, app.admin.columns),
    value,
  ]);
  filter.linkText = Object.fromEntries(columns);
  if (new Set(columns.map(([key]) => key)).size === columns.length) return filter;
  throw misuse("--where takes each column only once.");
}

/**
 * Resolves what the user typed to a job name that the queue defines, or that is in the database.
 */
export async function jobName({ admin, registry }: App, text: string): Promise<string> {
  if (registry.definitions.has(text)) return text;
  const known = (await admin.stats()).names.map(({ name }) => name);
  return resolveName("job name", text, known);
}

/**
 * Returns the entry of `known` that `text` means, ignoring letter case and separators. If there is
 * no single such entry, the error lists the choices.
 */
export function resolveName(what: string, text: string, known: readonly string[]): string {
  if (known.includes(text)) return text;
  const alike = known.filter((name) => loosely(name) === loosely(text));
  if (alike.length === 1) return alike[0] as string;
  if (alike.length > 1) throw misuse(`"${text}" could be any of these:`, ...alike);
  if (known.length === 0) throw misuse(`There is no ${what} "${text}", nor any other.`);
  const more = known.length > MAX_LISTED ? [`and ${known.length - MAX_LISTED} more`] : [];
  throw misuse(`There is no ${what} "${text}". There are:`, ...known.slice(0, MAX_LISTED), ...more);
}
