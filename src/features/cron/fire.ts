import { insertJobs } from "../../core/enqueue.js";
import type { JobRow } from "../../core/insert.js";
import type { Spec } from "../../core/spec.js";
import { deserialize } from "../../core/validate.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { isDataError } from "../../db/query-error.js";
import { JobsError } from "../../errors.js";
import { isoOrNull } from "./schedules.js";
import { type Advance, advanceSchedules, type DueSchedule } from "./ticks.js";
import { dueTicks, timetable } from "./timetable.js";

/** Called for a schedule that cannot make its job. That tick is skipped. */
export type OnBroken = (schedule: DueSchedule, error: unknown) => void;

interface Plan {
  schedule: DueSchedule;
  advance: Advance;
  ticks: number[];
}

/** Enqueues the due ticks of one name's schedules, and moves each on in the same statement. */
export async function fire(
  db: Handle,
  spec: Spec,
  due: DueSchedule[],
  now: number,
  onBroken: OnBroken,
): Promise<void> {
  // Thousands of customers' schedules mostly share a few expressions.
  const known = new Map<string, ReturnType<typeof dueTicks>>();
  const plans: Plan[] = [];
  for (const schedule of due) {
    const { key, version, cron, zone, catchUp } = schedule;
    const id = JSON.stringify([cron, zone, catchUp, schedule.next, schedule.last]);
    let found = known.get(id);
    try {
      found ??= dueTicks(
        await timetable(`The schedule of "${spec.name}"`, cron, zone),
        schedule,
        now,
      );
      known.set(id, found);
    } catch (error) {
      if (!(error instanceof JobsError)) throw error; // the parser did not load
      onBroken(schedule, error);
    }
    const { ticks = [], next } = found ?? {};
    plans.push({
      schedule,
      ticks,
      advance: { key, version, next: isoOrNull(next), last: isoOrNull(ticks.at(-1)) },
    });
  }
  await store(db, spec, plans, onBroken);
}

async function store(db: Handle, spec: Spec, plans: Plan[], onBroken: OnBroken): Promise<void> {
  const gate = advanceSchedules(
    spec.tables,
    spec.name,
    plans.map((plan) => plan.advance),
  );
  const jobs = plans.flatMap(({ schedule, ticks }) => ticks.map((tick) => ({ schedule, tick })));
  if (jobs.length === 0) return void (await execute(db, gate));

  const rows = jobs.map(({ schedule, tick }): JobRow => {
    const time = new Date(tick).toISOString();
    return { priority: spec.priority, run_at: time, tick_at: time, $gate: schedule.key };
  });
  try {
    const subject = { name: spec.name, part: "payload" } as const;
    const payloads = jobs.map(({ schedule }) => deserialize(subject, schedule.payload));
    await insertJobs(spec, db, payloads, (index) => rows[index] as JobRow, { gate });
  } catch (error) {
    const ofDatabase =
      error instanceof JobsError && /^(DATABASE_ERROR|MISSING_MIGRATION)$/.test(error.code);
    if (ofDatabase && !isDataError(error)) throw error;

    // One stale payload, or a link to a deleted row, must not stop the other schedules.
    const [only] = plans;
    if (only && plans.length === 1) {
      onBroken(only.schedule, error);
      return store(
        db,
        spec,
        [{ ...only, ticks: [], advance: { ...only.advance, last: null } }],
        onBroken,
      );
    }
    await store(db, spec, plans.slice(0, plans.length >> 1), onBroken);
    await store(db, spec, plans.slice(plans.length >> 1), onBroken);
  }
}
