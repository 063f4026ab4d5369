// The `schedules` command, which lists schedules and says what is wrong with any of them.

import type { Command } from "commander";
import { errorText, scheduleError, scheduleTrouble } from "../../admin/diagnosis/explain.js";
import { relative, zoned } from "../../admin/format.js";
import type { SchedulePage, ScheduleSummary } from "../../admin/index.js";
import { openApp } from "../app.js";
import { jobName } from "../input/filter.js";
import { answerPage, type PageFlags, withPages } from "../output/pages.js";
import { STATUS_STYLES } from "../output/status-styles.js";
import { type Cell, table } from "../output/table.js";
import { paint, printable } from "../output/terminal.js";

export function addSchedules(program: Command): void {
  withPages(program.command("schedules"), 100)
    .description("list schedules, with their next tick and last job")
    .argument("[name]", "only those of this job")
    .action(async (given: string | undefined, flags: PageFlags, command: Command) => {
      const app = await openApp(command);
      const name = given === undefined ? undefined : await jobName(app, given);
      const page = await app.admin.schedules({ name, ...flags });
      answerPage(app, page, () => lines(page));
    });
}

function lines({ schedules, now }: SchedulePage): string[] {
  if (schedules.length === 0)
    return ["There is no schedule. A schedule from `define` shows once a worker handles its job."];
  const columns = ["NAME", "KEY", "CRON", "NEXT", "LAST TICK", "LAST JOB", "LAST FINISHED"].map(
    (title) => ({
      title,
    }),
  );
  const rows = schedules.map(
    ({ name, key, cron, timeZone, nextTickAt, lastTickAt, lastJob, lastFinished }): Cell[] => [
      name,
      key,
      cron,
      nextTickAt ? zoned(nextTickAt, timeZone) : "never",
      lastTickAt ? relative(lastTickAt, now) : "-",
      ...[lastJob, lastFinished].map((job) =>
        job ? { text: `${job.id} ${job.status}`, style: STATUS_STYLES[job.status] } : "-",
      ),
    ],
  );
  const remarks = schedules.flatMap((schedule) => remarksOn(schedule, now));
  return [...table(columns, rows), ...(remarks.length > 0 ? ["", ...remarks] : [])];
}

function remarksOn(schedule: ScheduleSummary, now: Date): string[] {
  const { name, key } = schedule;
  const error = scheduleError(schedule);
  const texts = [
    ...scheduleTrouble(schedule, now),
    ...(error ? [`Its last job went wrong: ${errorText(error)}`] : []),
  ];
  return texts.map((text) => `${paint("yellow", printable(`${name} ${key}:`))} ${printable(text)}`);
}
