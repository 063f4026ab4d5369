// A job's steps, waits and messages.
import { type SQL, sql } from "drizzle-orm";
import { fromJsonToShow } from "../core/json.js";
import { millis } from "../db/params.js";
import { exactly } from "../db/planner.js";
import { allSteps, OLD_MESSAGES } from "../features/workflows/storage/older-formats.js";
import type { Tables } from "../schema/tables.js";
import type { StepDetails, StepKind, StepStatus } from "../schema/types.js";
import { sumBy } from "./arrays.js";
import { rowsOf, toDate } from "./read.js";
import type { JobDetails, ReachedWait } from "./types/index.js";

/**
 * A FROM and WHERE clause for the waits of a parked row named `job` whose time is still to come. One
 * that ends before the job is due has lost a race, and nothing waits for it any more.
 */
export function nextToEnd(tables: Tables): SQL {
  return sql`
    from (${allSteps(tables)}) as step
    where step.status = 'open' and step.until > job.run_at - interval '1 millisecond'`;
}

/** Times are milliseconds since 1970, and `value` and `data` are JSON. */
export interface StoredWaits {
  steps: {
    name: string;
    kind: StepKind;
    status: StepStatus;
    value: string | null;
    threw: boolean;
    details: StepDetails;
    since: number;
    until: number | null;
    ended: number | null;
  }[];
  inbox: { name: string; data: string; sentAt: number }[];
}

/** The columns of `StoredWaits`, for a row named `job`. */
export function waitColumns(tables: Tables): SQL {
  return sql`
    ${rowsOf(sql`
      select name, kind, status, value::text, error is not null as threw, details,
        ${millis(sql`started_at`)} as since, ${millis(sql`until`)} as until, ${millis(sql`finished_at`)} as ended
      from (${allSteps(tables)}) as step
      order by started_at, call_order`)} as steps,
    ${rowsOf(sql`
      select name, data::text, ${millis(sql`sent_at`)} as "sentAt" from (
        select id, name, data, sent_at from ${tables.jobMessages}
        where ${exactly(sql`job_id`, sql`job.id`)} and child_id is null
        union all select id, name, data, sent_at from (${OLD_MESSAGES}) as old
      ) as message
      order by sent_at, id`)} as inbox`;
}

export function readWaits({
  steps,
  inbox,
}: StoredWaits): Pick<JobDetails, "steps" | "waits" | "inbox"> {
  const shown = (json: string | null): unknown =>
    json === null ? undefined : fromJsonToShow(json);
  const waits = steps.flatMap(
    ({ name, kind, status, value, details, since, until, ended }): ReachedWait | [] => {
      if (kind === "step" || kind === "race") return [];
      const { messages = [], job, ids = [], woken = false } = details;
      const count = sumBy(ids, ([first, last]) => last - first + 1);
      return {
        step: name,
        kind,
        startedAt: toDate(since),
        until: until === null ? null : toDate(until),
        messages,
        received: (kind === "receive" && (shown(value) as ReachedWait["received"])) || null,
        children: job === undefined ? null : { name: job, count },
        woken,
        lostRace: status === "cancelled",
        endedAt: ended === null ? null : toDate(ended),
      };
    },
  );
  return {
    steps: steps
      .flatMap(({ name, kind, status, value, threw, ended }) =>
        ended === null || threw || status === "cancelled"
          ? []
          : { name, kind, value: shown(value), finishedAt: toDate(ended) },
      )
      .sort((a, b) => +a.finishedAt - +b.finishedAt),
    waits,
    inbox: inbox.map(({ name, data, sentAt }) => ({
      name,
      data: shown(data),
      sentAt: toDate(sentAt),
    })),
  };
}
