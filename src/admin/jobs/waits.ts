// Reads a job's steps, waits and unread messages, for `admin.get` and the other readers of one job.
import { type SQL, sql } from "drizzle-orm";
import { millis } from "../../db/sql/params.js";
import { exactly } from "../../db/sql/planner.js";
import { ENDS_IN_TIME } from "../../features/workflows/messages/answer.js";
import { allSteps, OLD_MESSAGES } from "../../features/workflows/storage/older-formats.js";
import { fromJsonToShow } from "../../payloads/json.js";
import type { Tables } from "../../schema/tables.js";
import type { ErrorRecord, StepDetails, StepKind, StepStatus } from "../../schema/types.js";
import { sumBy } from "../arrays.js";
import { rowsOf, toDate } from "../read.js";
import type { JobDetails, ReachedWait } from "../types/index.js";

/** A FROM and WHERE clause for the waits of a parked row named `job` whose time is still to come. */
export function nextToEnd(tables: Tables): SQL {
  return sql`
    from (${allSteps(tables)}) as step
    where step.status = 'open' and ${ENDS_IN_TIME}`;
}

/** Times are milliseconds since 1970, and `value` is JSON. */
export interface StoredStep {
  name: string;
  kind: StepKind;
  status: StepStatus;
  value: string | null;
  error: ErrorRecord | null;
  details: StepDetails;
  since: number;
  until: number | null;
  ended: number | null;
}

/** The columns of a `StoredStep` except `value`, for a row named `step`. */
export const STEP_FIELDS: SQL = sql`step.name, step.kind, step.status, step.error, step.details,
  ${millis(sql`step.started_at`)} as since, ${millis(sql`step.until`)} as until, ${millis(sql`step.finished_at`)} as ended`;

/** Every `StoredStep` of a row named `job`. */
export function everyStep(tables: Tables): SQL {
  return rowsOf(sql`
    select ${STEP_FIELDS}, value::text from (${allSteps(tables)}) as step order by started_at, call_order`);
}

/** The unread messages of a row named `job`, with their `data` as JSON. */
export function inboxOf({ jobMessages }: Tables): SQL {
  return rowsOf(sql`
    select name, data::text, ${millis(sql`sent_at`)} as "sentAt" from (
      select id, name, data, sent_at from ${jobMessages}
      where ${exactly(sql`job_id`, sql`job.id`)} and child_id is null
      union all select id, name, data, sent_at from (${OLD_MESSAGES}) as old
    ) as message
    order by sent_at, id`);
}

export function childCount({ ids = [] }: StepDetails): number {
  return sumBy(ids, ([first, last]) => last - first + 1);
}

export function readWaits(steps: StoredStep[]): Pick<JobDetails, "steps" | "waits"> {
  const shown = (json: string | null): unknown =>
    json === null ? undefined : fromJsonToShow(json);
  const waits = steps.flatMap(
    ({ name, kind, status, value, details, since, until, ended }): ReachedWait | [] => {
      if (kind === "step" || kind === "race") return [];
      const { messages = [], job, woken = false } = details;
      const hasReceived = kind === "receive" && status === "completed";
      return {
        step: name,
        kind,
        startedAt: toDate(since),
        until: until === null ? null : toDate(until),
        messages,
        received: (hasReceived && (shown(value) as ReachedWait["received"])) || null,
        children: job === undefined ? null : { name: job, count: childCount(details) },
        woken,
        lostRace: status === "cancelled",
        endedAt: ended === null ? null : toDate(ended),
      };
    },
  );
  return {
    steps: steps
      .flatMap(({ name, kind, status, value, error, ended }) =>
        ended === null || error || status === "cancelled"
          ? []
          : { name, kind, value: shown(value), finishedAt: toDate(ended) },
      )
      .sort((a, b) => +a.finishedAt - +b.finishedAt),
    waits,
  };
}
