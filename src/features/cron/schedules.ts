// Checks schedules and saves them: those that the app adds at run time with `definition.schedule`,
// and those that a worker declares from `queue.define`.

import { keyOption } from "../../core/enqueue/keys.js";
import { Linker } from "../../core/enqueue/link.js";
import type { Spec } from "../../core/hooks.js";
import { checkHandle, type Handle } from "../../db/handle.js";
import { readClock } from "../../db/sql/clock.js";
import { JobsError } from "../../errors.js";
import { describe } from "../../options.js";
import { prepare } from "../../payloads/validate.js";
import type { ScheduleOptions } from "../../types/queue.js";
import { inOurDialect } from "./dialects.js";
import { readSchedule, type Schedule } from "./options.js";
import { deleteSchedule, type ScheduleRow, saveSchedules } from "./store.js";
import { type Timetable, timetable } from "./timetable.js";

export interface CheckedSchedule {
  row: ScheduleRow;
  table: Timetable;
}

/** Adds a schedule at run time, or changes the one with this key. */
export async function schedule(
  spec: Spec,
  tx: Handle,
  key: unknown,
  options: ScheduleOptions,
): Promise<void> {
  const where = `schedule of "${spec.name}"`;
  checkHandle(where, tx);
  const checked = await checkSchedule(
    spec,
    tx,
    readSchedule(where, runtimeKey(where, spec, key), options),
  );
  await saveSchedules(tx, spec.tables, [withNextTick(checked, await readClock(tx, spec.tables))]);
}

export async function unschedule(spec: Spec, tx: Handle, key: unknown): Promise<boolean> {
  const where = `unschedule of "${spec.name}"`;
  checkHandle(where, tx);
  return deleteSchedule(tx, spec.tables, spec.name, runtimeKey(where, spec, key));
}

/** Stores the schedules that the code declares, or renews their `declared_at`. */
export async function declare(
  db: Handle,
  tables: Spec["tables"],
  declared: CheckedSchedule[],
): Promise<void> {
  const now = await readClock(db, tables);
  const rows = await Promise.all(
    declared.map(async (checked) => ({
      ...withNextTick(checked, now),
      version: await digest(checked.row),
    })),
  );
  await saveSchedules(db, tables, rows);
}

/** Refuses, before any SQL, a schedule that could never make a job. */
export async function checkSchedule(
  spec: Spec,
  db: Handle,
  given: Schedule,
): Promise<CheckedSchedule> {
  const { name } = spec;
  const { key, zone, catchUp, overlap } = given;
  const what = `The schedule of "${name}"`;
  const cron = inOurDialect(what, given.cron);
  const table = await timetable(what, cron, zone);
  if (table.after(Date.now()) === undefined) {
    throw new JobsError(
      "INVALID_SCHEDULE",
      `${what}: the cron expression ${describe(cron)} has no tick to come.`,
    );
  }

  // Each tick is an enqueue of its own, so a default such as a random id is left for the tick to fill.
  const { json: payload, read } = await prepare(
    { name, part: "payload" },
    spec.payload,
    given.payload,
    spec.maxPayloadBytes,
    { fillDefaults: false },
  );
  const parsed = read();
  new Linker(spec, db).fill({}, parsed);
  for (const feature of spec.tables.features) feature.payloadColumns?.(spec)?.(parsed);
  return {
    row: { name, key, cron, zone, catchUp, payload, ...(overlap === "skip" && { overlap }) },
    table,
  };
}

function withNextTick(
  { row, table }: CheckedSchedule,
  now: number,
): ScheduleRow & { next: string | null } {
  return { ...row, next: isoOrNull(table.after(now)) };
}

export function isoOrNull(time: number | undefined): string | null {
  return time === undefined ? null : new Date(time).toISOString();
}

function runtimeKey(where: string, spec: Spec, given: unknown): string {
  const key = keyOption(`${where}: the key`, given);
  if (!spec.schedules?.some((declared) => declared.key === key)) return key;
  throw new JobsError(
    "INVALID_SCHEDULE",
    `${where}: the schedule ${describe(key)} is declared in define(). Change it there.`,
  );
}

async function digest(row: ScheduleRow): Promise<string> {
  const hash = await crypto.subtle.digest("SHA-256", Buffer.from(JSON.stringify(row)));
  return Buffer.from(hash).toString("hex", 0, 8);
}
