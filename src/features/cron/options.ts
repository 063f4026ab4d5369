// Checks the options of a schedule, from `queue.define` or from `definition.schedule`.

import { keyOption } from "../../core/enqueue/keys.js";
import { JobsError } from "../../errors.js";
import { checkKeys, invalid, isObject } from "../../options.js";
import type { CatchUp, Overlap } from "../../schema/types.js";
import type { DeclaredSchedule } from "../../types/define-options.js";
import type { ScheduleOptions } from "../../types/queue.js";
import { zoneName } from "./zones.js";

/**
 * A schedule's checked options. The cron expression is checked later, since its parser is loaded on
 * demand.
 */
export interface Schedule {
  key: string;
  cron: string;
  zone: string;
  catchUp: CatchUp;
  overlap: Overlap;
  payload: unknown;
}

declare module "../../core/hooks.js" {
  interface Spec {
    schedules?: Schedule[];
  }
}

const CATCH_UPS: readonly CatchUp[] = ["latest", "all", "none"];

export function declaredSchedules(what: string, option: unknown): Schedule[] {
  const all = (option === undefined ? [] : [option].flat()) as (string | DeclaredSchedule)[];
  const schedules = all.map((one) => {
    if (typeof one !== "string" && !isObject(one))
      throw invalid(what, "a cron expression or an object with one", one);
    const { key = "default", ...options } =
      typeof one === "string" ? { cron: one, key: undefined } : one;
    return readSchedule(what, keyOption(`${what}: key`, key), options as ScheduleOptions);
  });
  if (new Set(schedules.map(({ key }) => key)).size < schedules.length) {
    throw new JobsError("INVALID_SCHEDULE", `${what}: give each of the schedules its own \`key\`.`);
  }
  return schedules;
}

export function readSchedule(where: string, key: string, options: ScheduleOptions): Schedule {
  checkKeys(where, options, ["cron", "timeZone", "catchUp", "overlap", "payload"]);
  const { cron, timeZone = "UTC", catchUp = "latest", overlap = "allow", payload } = options;
  if (typeof cron !== "string")
    throw invalid(`${where}: cron`, 'an expression such as "30 2 * * *"', cron);
  if (!CATCH_UPS.includes(catchUp))
    throw invalid(`${where}: catchUp`, `one of ${CATCH_UPS.join(", ")}`, catchUp);
  if (overlap !== "allow" && overlap !== "skip")
    throw invalid(`${where}: overlap`, '"allow" or "skip"', overlap);
  return {
    key,
    cron: cron.trim().replace(/\s+/g, " "),
    zone: zoneName(where, timeZone),
    catchUp,
    overlap,
    payload,
  };
}
