// The `list` command, which prints a page of the jobs that match a filter.

import type { Command } from "commander";
import { errorText, scheduledText } from "../../admin/diagnosis/explain.js";
import { relative } from "../../admin/format.js";
import type { JobPage, JobSummary } from "../../admin/index.js";
import { openApp } from "../app.js";
import { misuse } from "../errors.js";
import { type FilterFlags, readFilter, withFilter } from "../input/filter.js";
import { answerPage, type PageFlags, withPages } from "../output/pages.js";
import { STATUS_STYLES } from "../output/status-styles.js";
import { type Cell, type Column, table } from "../output/table.js";
import { note, printable } from "../output/terminal.js";

type Flags = FilterFlags & PageFlags;

export function addList(program: Command): void {
  withPages(withFilter(program.command("list")), 20)
    .description("list jobs, newest first")
    .argument("[name]", "the same as --name")
    .action(async (name: string | undefined, flags: Flags, command: Command) => {
      if (name !== undefined && flags.name !== undefined) throw misuse("Give the name only once.");
      const app = await openApp(command);
      const { limit, after } = flags;
      const filter = await readFilter(app, { name, ...flags });
      const page = await app.admin.list(filter, { limit, after });
      answerPage(app, page, () => lines(page, app.admin.columns));
      const meant = page.jobs.length === 0 ? await app.admin.suggest(filter) : undefined;
      for (const [key, value] of Object.entries(meant?.linkText ?? {})) {
        if (value !== filter.linkText?.[key])
          note(printable(`Did you mean --where "${key}=${value}"?`));
      }
    });
}

function lines({ jobs, now }: JobPage, appColumns: readonly string[]): string[] {
  if (jobs.length === 0) return ["No job matches."];
  const columns: (Column & { cell(job: JobSummary): Cell })[] = [
    { title: "ID", right: true, cell: ({ id }) => String(id) },
    { title: "NAME", cell: ({ name }) => name },
    { title: "STATUS", cell: ({ status }) => ({ text: status, style: STATUS_STYLES[status] }) },
    { title: "TRIES", right: true, cell: ({ attempt }) => String(attempt) },
    { title: "WHEN", cell: (job) => relative(timeOf(job), now) },
    { title: "WHY", cell: scheduledText },
    ...appColumns.map((key) => ({
      title: key,
      cell: (job: JobSummary) => job.linkText[key] ?? "",
    })),
    { title: "LAST ERROR", cell: ({ error }) => (error ? errorText(error) : "") },
  ];
  const used = columns.filter(({ cell }) => jobs.some((job) => cell(job) !== ""));
  const rows = jobs.map((job) => used.map(({ cell }) => cell(job)));
  return table(used, rows);
}

/**
 * The time that matters for a job's status: when it finished, when it started, or when it is due.
 */
function timeOf({ status, finishedAt, lockedAt, runAt }: JobSummary): Date {
  return finishedAt ?? (status === "processing" ? lockedAt : null) ?? runAt;
}
