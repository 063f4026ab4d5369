// What every claim tells this feature about a job. It is one column, which is NULL for a job that has nothing to
// do with workflows, because each further column would slow down the claims of plain jobs.
import { type SQL, sql } from "drizzle-orm";
import type { ClaimedRow } from "../../../core/types.js";
import { MAY_HAVE_STEPS } from "./older-formats.js";

/** Whether the job has ever been sent a message: messages/unread.ts lists the values. It names no table. */
export const MAIL: SQL = sql`(dj_options ->> 'mail')`;

/** The job's state at the moment of its claim. */
export interface ClaimedWorkflow {
  mayHaveSteps?: boolean;
  mail?: string | null;
  /** If the job is a child: the id of its caller, and the name of the call. */
  caller?: number | null;
  call?: string | null;
}

export const CLAIMED_COLUMN: SQL = sql`
  case when ${MAY_HAVE_STEPS} or ${MAIL} is not null or job.dj_caller is not null then json_build_object(
    'mayHaveSteps', ${MAY_HAVE_STEPS}, 'mail', ${MAIL}, 'caller', job.dj_caller, 'call', job.dj_call
  )::text end as workflow`;

const PLAIN_JOB: ClaimedWorkflow = {};

export function claimedAs(
  row: ClaimedRow & { workflow?: string | ClaimedWorkflow | null },
): ClaimedWorkflow {
  if (typeof row.workflow === "string") row.workflow = JSON.parse(row.workflow) as ClaimedWorkflow;
  return row.workflow ?? PLAIN_JOB;
}
