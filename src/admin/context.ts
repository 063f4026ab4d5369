import type { Registry } from "../core/registry.js";
import type { Handle } from "../db/handle.js";
import type { Tables } from "../schema/tables.js";
import type { Time } from "./sql/common.js";

/** What every admin call works with. */
export interface Context {
  db: Handle;
  tables: Tables;
  registry: Registry;
  /** About how many index entries one reading may walk. */
  budget: number;
  /** How many rows it may fetch one by one, which costs far more for each. */
  sampleSize: number;
}

const LAST_DATE = 8.64e15;

/** Postgres's infinite times become the first and the last that a Date can hold. */
export function toDate(time: Time): Date {
  return new Date(Math.max(-LAST_DATE, Math.min(Number(time), LAST_DATE)));
}

export function toDateOrNull(time: Time | null): Date | null {
  return time === null ? null : toDate(time);
}
