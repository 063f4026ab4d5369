import type { Command } from "commander";
import { errorText, scheduleTrouble } from "../../admin/explain.js";
import { relative, zoned } from "../../admin/format.js";
import type { SchedulePage, ScheduleSummary } from "../../admin/index.js";
import { openApp } from "../app.js";
import { jobName } from "../filter.js";
import { integer } from "../input.js";
import { STATUS_STYLES } from "../status-styles.js";
import { type Cell, table } from "../table.js";
import { note, paint, printable } from "../terminal.js";

export function addSchedules(program: Command): void {
  program
    .command("schedules")
    .description("list schedules, with their next tick and last job")
    .argument("[name]", "only those of this job")
    .option("-l, --limit <count>", "how many", integer(1, 1_000), 100)
    .option("--after <cursor>", "go on from an earlier page")
    .action(
      async (
        given: string | undefined,
        flags: { limit: number; after?: string },
        command: Command,
      ) => {
        const app = await openApp(command);
        const name = given === undefined ? undefined : await jobName(app, given);
        const { previous: _, ...page } = await app.admin.schedules({ name, ...flags });
        app.answer({ ...page, next: page.next ?? null }, () => lines(page));
        if (page.next !== undefined && !app.json) note(`For more, add: --after ${page.next}`);
      },
    );
}

function lines({ schedules, now }: Pick<SchedulePage, "schedules" | "now">): string[] {
  if (schedules.length === 0)
    return ["There is no schedule. One from `define` shows once a worker handles it."];
  const columns = ["NAME", "KEY", "CRON", "NEXT", "LAST TICK", "LAST JOB"].map((title) => ({
    title,
  }));
  const rows = schedules.map(
    ({ name, key, cron, timeZone, nextTickAt, lastTickAt, lastJob }): Cell[] => [
      name,
      key,
      cron,
      nextTickAt ? zoned(nextTickAt, timeZone) : "never",
      lastTickAt ? relative(lastTickAt, now) : "-",
      lastJob
        ? { text: `${lastJob.id} ${lastJob.status}`, style: STATUS_STYLES[lastJob.status] }
        : "-",
    ],
  );
  const remarks = schedules.flatMap((schedule) => remarksOn(schedule, now));
  return [...table(columns, rows), ...(remarks.length > 0 ? ["", ...remarks] : [])];
}

function remarksOn(schedule: ScheduleSummary, now: Date): string[] {
  const { name, key, lastJob } = schedule;
  const error = lastJob?.status !== "completed" && lastJob?.error;
  const texts = [
    ...scheduleTrouble(schedule, now),
    ...(error ? [`Its last job went wrong: ${errorText(error)}`] : []),
  ];
  return texts.map((text) => `${paint("yellow", printable(`${name} ${key}:`))} ${printable(text)}`);
}
