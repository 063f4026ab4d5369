// Turns the due ticks of schedules into jobs. A tick is one of the times that a cron expression
// names. One statement moves a schedule to its next tick and inserts the job, so each tick gets one
// job however many workers try. A schedule whose job is refused skips that tick, and does not hold
// up the other schedules.

import { type SQL, sql } from "drizzle-orm";
import { insertJobs } from "../../core/enqueue/enqueue.js";
import type { Spec } from "../../core/hooks.js";
import { errorRecord } from "../../core/settle/error-record.js";
import type { JobRow } from "../../core/types.js";
import { execute } from "../../db/execute.js";
import { inHalves } from "../../db/halves.js";
import type { Handle } from "../../db/handle.js";
import {
  FOREIGN_KEY_VIOLATION,
  isDataError,
  mayConcernOneRow,
  sqlState,
} from "../../db/query-error.js";
import { waitingAtMost } from "../../db/sql/locks.js";
import { JobsError } from "../../errors.js";
import { deserialize } from "../../payloads/validate.js";
import type { SkippedTick } from "../../schema/types.js";
import type { Enqueued } from "../../types/enqueue.js";
import { isoOrNull } from "./schedules.js";
import { type Advance, advanceSchedules, type DueSchedule, noteLastJobs } from "./ticks.js";
import { dueTicks, timetable } from "./timetable.js";

/**
 * Called when a schedule cannot make its job, and so skips a tick. If `ended` is true, the schedule
 * has stopped altogether.
 */
export type OnBroken = (schedule: DueSchedule, error: unknown, ended?: boolean) => void;

/**
 * The lock timeout in milliseconds. A job's foreign key may have to wait for a row that the app has
 * locked. The insert then fails, and the tick is tried again later.
 */
const LOCK_TIMEOUT = 20;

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
    let error: unknown;
    try {
      found ??= dueTicks(
        await timetable(`The schedule of "${spec.name}"`, cron, zone),
        schedule,
        now,
      );
      known.set(id, found);
    } catch (thrown) {
      if (!(thrown instanceof JobsError)) throw thrown; // the parser did not load
      error = thrown;
      onBroken(schedule, error);
    }
    const { ticks = [], next } = found ?? {};
    // A schedule that was saved again can be due at a tick that already has its job.
    const hasFired = schedule.next <= (schedule.last ?? Number.NEGATIVE_INFINITY);
    const skipped = ticks.length > 0 || (hasFired && !error) ? undefined : skip(schedule, error);
    plans.push({
      schedule,
      ticks,
      advance: { key, version, next: isoOrNull(next), last: isoOrNull(ticks.at(-1)), skipped },
    });
  }

  // One stale payload, or a link to a deleted row, must not stop the other schedules.
  const skipTick = async (plan: Plan, error: unknown): Promise<void> => {
    if (isOfDatabase(error) && !isDataError(error)) return;
    // A foreign-key violation means that the linked row, such as a tenant, is gone, so the schedule
    // stops. A schedule from `define` does not, because workers would only declare it again.
    const ends = sqlState(error) === FOREIGN_KEY_VIOLATION && !plan.schedule.declared;
    onBroken(plan.schedule, error, ends);
    const skipped = skip(plan.schedule, error);
    const advance = { ...plan.advance, last: null, skipped, ...(ends && { next: null }) };
    await store(db, spec, [{ ...plan, ticks: [], advance }]);
  };
  const isRefusal = (error: unknown): boolean => !isOfDatabase(error) || mayConcernOneRow(error);
  const made: number[] = [];
  const storePart = async (part: Plan[]): Promise<void> => {
    for (const { id } of await store(db, spec, part)) made.push(id);
  };
  await inHalves(plans, storePart, skipTick, isRefusal);
  if (made.length > 0) await noteLastJobs(db, spec.tables, made);
}

function skip({ next }: DueSchedule, error: unknown): SkippedTick {
  if (error === undefined) return { at: next };
  const { name, message } = errorRecord(error);
  // A database whose encoding is not UTF-8 could refuse other characters, and the schedule would
  // then never move on.
  const ascii = (text: string): string => text.replace(/[^ -~]/g, "?");
  return { at: next, error: { name: ascii(name), message: ascii(message) } };
}

function isOfDatabase(error: unknown): boolean {
  return error instanceof JobsError && /^(DATABASE_ERROR|MISSING_MIGRATION)$/.test(error.code);
}

async function store(db: Handle, spec: Spec, plans: Plan[]): Promise<Enqueued[]> {
  const advances = plans.map((plan) => plan.advance);
  const advanced = advanceSchedules(spec.tables, spec.name, advances);
  const jobs = plans.flatMap(({ schedule, ticks }) => ticks.map((tick) => ({ schedule, tick })));
  if (jobs.length === 0) return execute(db, advanced).then(() => []);

  const rows = jobs.map(({ schedule, tick }): JobRow => {
    const time = new Date(tick).toISOString();
    const row = {
      priority: spec.priority,
      run_at: time,
      tick_at: time,
      dj_options: { schedule: schedule.key },
    };
    // Only one unfinished job can have a given unique key, so the key prevents an overlap.
    return schedule.overlap === "skip" ? { ...row, unique_key: `(schedule) ${schedule.key}` } : row;
  });
  const subject = { name: spec.name, part: "payload" } as const;
  const payloads = jobs.map(({ schedule }) => deserialize(subject, schedule.payload));
  const wonTick = (row: SQL): SQL =>
    sql`${row} -> 'dj_options' ->> 'schedule' in (select key from advanced)`;
  const clauses = {
    ctes: [sql`advanced(key) as (${advanced})`],
    conditions: [wonTick, () => waitingAtMost(LOCK_TIMEOUT)],
  };
  return insertJobs(spec, db, payloads, (index) => rows[index] as JobRow, { clauses });
}
