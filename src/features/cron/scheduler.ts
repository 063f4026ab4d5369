// The worker's background service for schedules. It stores the schedules that the code declares,
// enqueues the ticks that are due, and sleeps until the next tick.

import type { Spec } from "../../core/hooks.js";
import { describe } from "../../options.js";
import type { Host, Service } from "../../worker/hooks.js";
import { repeating } from "../../worker/services/repeating.js";
import { fire } from "./fire.js";
import { type CheckedSchedule, checkSchedule, declare } from "./schedules.js";
import { CHECK_SCHEDULES, DECLARE_EVERY } from "./store.js";
import { type DueSchedule, findDueSchedules } from "./ticks.js";

/** A schedule that no notification announced is found within this many poll intervals. */
const POLLS = 5;
/** The pause when a due schedule's row is locked. */
const LOCKED_PAUSE = 250;

/** The service that enqueues the ticks of a worker's schedules. */
export function scheduler(host: Host): Service {
  const { tables, specs, pollInterval, reporter } = host;
  const query = host.database.pooled;
  const names = specs.map(({ name, schedules = [] }) => ({
    name,
    declared: schedules.map(({ key }) => key),
  }));
  let declared: CheckedSchedule[] = [];
  let declaredAt = Number.NEGATIVE_INFINITY;
  /**
   * The rows that the last step found due. If the same rows come up unchanged, another transaction
   * has locked them.
   */
  let lastDue = "";

  async function check(): Promise<void> {
    const checksOf = (spec: Spec): Promise<CheckedSchedule>[] =>
      (spec.schedules ?? []).map((one) => checkSchedule(spec, host.database.app, one));
    declared = await Promise.all(specs.flatMap(checksOf));
  }

  /** Tells the database that the schedules in the code are still wanted. */
  async function declareIfDue(): Promise<void> {
    const now = performance.now();
    if (declared.length === 0 || now - declaredAt < DECLARE_EVERY) return;
    await query((db) => declare(db, tables, declared));
    declaredAt = now;
  }

  async function step(): Promise<number> {
    await declareIfDue();
    const { now, due, upcoming } = await query((db) => findDueSchedules(db, tables, names));
    const errors: unknown[] = [];
    for (const spec of specs) {
      const own = due.filter((schedule) => schedule.name === spec.name);
      if (own.length === 0) continue;
      // An error in one name's schedules must not keep the other names' from firing.
      await query((db) => fire(db, spec, own, now, onBroken)).catch((error) => errors.push(error));
      host.actOn({ toClaim: [spec.name] });
    }
    if (errors.length > 0) throw errors[0];

    const versions = due.map(({ key, version }) => key + version).join();
    const stuck = versions === lastDue;
    lastDue = versions;
    if (due.length > 0) return stuck ? LOCKED_PAUSE : 0;
    const longest = declared.length > 0 ? DECLARE_EVERY : Number.POSITIVE_INFINITY;
    return Math.max(Math.min(POLLS * pollInterval, longest, (upcoming ?? now + longest) - now), 1);
  }

  function onBroken({ name, key }: DueSchedule, error: unknown, ended = false): void {
    const more = ended ? ", and has stopped until it is saved again" : "";
    const text = `The schedule ${describe(key)} of "${name}" made no job${more}`;
    reporter.log("error", text, { name, key }, { error });
    reporter.emit("error", { error });
  }

  const task = { what: "run its schedules", step, topic: CHECK_SCHEDULES, maxRetry: 1_000 };
  return { ...repeating(host, { ...task, drainStage: "first" }), check, open: declareIfDue };
}
