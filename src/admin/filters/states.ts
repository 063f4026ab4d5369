// The states that the admin API counts jobs by: the statuses, with `pending` split in three.
import { type SQL, sql } from "drizzle-orm";
import type { Tables } from "../../schema/tables.js";

export const PENDING_STATES = ["due", "scheduled", "awaiting"] as const;
export type PendingState = (typeof PENDING_STATES)[number];

export const STATES = [
  ...PENDING_STATES,
  "waiting",
  "processing",
  "completed",
  "failed",
  "cancelled",
] as const;

/** True of a parked job that waits for a message or for its children, and not only for a time. */
export const AWAITS_MESSAGE_OR_CHILDREN: SQL = sql`((dj_parked ?| array['messages', 'calls']) is true)`;

/** For each state, the condition that a pending job is in it. The SQL names no table. */
export function pendingStates({ now }: Tables): Record<PendingState, SQL> {
  return {
    due: sql`run_at <= ${now}`,
    scheduled: sql`(run_at > ${now} and not ${AWAITS_MESSAGE_OR_CHILDREN})`,
    // The test for null tells the planner how few of the jobs are parked.
    awaiting: sql`(run_at > ${now} and dj_parked is not null and ${AWAITS_MESSAGE_OR_CHILDREN})`,
  };
}
