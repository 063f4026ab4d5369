// Works out when a cron expression ticks, with the Croner library, and which missed ticks get a
// job.

import { JobsError } from "../../errors.js";
import { describe } from "../../options.js";
import type { CatchUp } from "../../schema/types.js";

/** With `catchUp: "none"`, a tick this late still gets its job. */
const ON_TIME = 60_000;
/** With `catchUp: "all"`, missed ticks are enqueued this many at a time. */
const TICKS_AT_ONCE = 100;

/** When a cron expression ticks. Times are milliseconds since 1970. */
export interface Timetable {
  after(time: number): number | undefined;
  /** The last tick at or before `time`. */
  latest(time: number): number | undefined;
}

export async function timetable(what: string, cron: string, timeZone: string): Promise<Timetable> {
  // Loaded here, so that an app with no schedule never loads it.
  const { Cron } = await import("croner");
  try {
    // Croner would read text with a colon as one date.
    if (cron.includes(":")) throw new Error("it has five fields, such as 30 2 * * *");
    const pattern = new Cron(cron, { timezone: timeZone });
    return {
      after: (time) => pattern.nextRun(new Date(time))?.getTime(),
      latest: (time) =>
        pattern.previousRuns(1, new Date(time - (time % 1_000) + 1_000))[0]?.getTime(),
    };
  } catch (error) {
    const reason = (error as Error).message.replace(/^CronPattern: /, "");
    throw new JobsError(
      "INVALID_SCHEDULE",
      `${what}: ${describe(cron)} is not a cron expression: ${reason}`,
    );
  }
}

/** Which of a schedule's ticks up to `now` get a job, and which tick comes after those. */
export function dueTicks(
  table: Timetable,
  schedule: { catchUp: CatchUp; next: number; last: number | null },
  now: number,
): { ticks: number[]; next: number | undefined } {
  const { catchUp, last } = schedule;
  // Saving a schedule reads the clock before it writes, so the `next` that it stores may be a tick
  // that has fired in between.
  const first = last !== null && schedule.next <= last ? table.after(last) : schedule.next;
  if (first === undefined || first > now) return { ticks: [], next: first };

  if (catchUp === "all") {
    const ticks: number[] = [];
    let next: number | undefined = first;
    for (
      ;
      next !== undefined && next <= now && ticks.length < TICKS_AT_ONCE;
      next = table.after(next)
    ) {
      ticks.push(next);
    }
    return { ticks, next };
  }
  const tick = Math.max(first, table.latest(now) ?? first);
  const wanted = catchUp === "latest" || now - tick <= ON_TIME;
  return { ticks: wanted ? [tick] : [], next: table.after(now) };
}
