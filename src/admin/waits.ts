// A job's steps, waits and messages, from the columns that features/workflows keeps them in.
import { type SQL, sql } from "drizzle-orm";
import { fromJsonToShow } from "../core/json.js";
import { millis } from "../db/params.js";
import type { Steps, StoredMessage, Waits } from "../schema/types.js";
import { sumBy } from "./arrays.js";
import { toDate } from "./read.js";
import type { JobDetails, ReachedWait } from "./types/index.js";

/**
 * A FROM and WHERE clause for the waits of a parked row named `job` whose time is still to come. One
 * that ends before the job is due has lost a race, and nothing waits for it any more.
 */
export const NEXT_TO_END: SQL = sql`
  from jsonb_each(job.dj_waits)
  where not coalesce(job.steps ? key, false) and (value -> 'until')::float8 > ${millis(sql`job.run_at`)} - 1`;

/** Each is JSON. */
export interface StoredWaits {
  steps: string | null;
  waits: string | null;
  inbox: string | null;
}

export function readWaits(row: StoredWaits): Pick<JobDetails, "steps" | "waits" | "inbox"> {
  const steps = new Map(Object.entries(fromJsonToShow(row.steps ?? "{}") as Steps));
  const waits = new Map(Object.entries(JSON.parse(row.waits ?? "{}") as Waits));
  const inbox = fromJsonToShow(row.inbox ?? "[]") as StoredMessage[];

  const reached = [...waits].map(([step, wait]): ReachedWait => {
    const { kind, since, until, messages = [], job, ids = [] } = wait;
    const end = steps.get(step);
    const count = sumBy(ids, ([first, last]) => last - first + 1);
    return {
      step,
      kind,
      startedAt: toDate(since),
      until: until === undefined ? null : toDate(until),
      messages,
      received: (kind === "receive" && (end?.value as ReachedWait["received"])) || null,
      children: job === undefined ? null : { name: job, count },
      woken: wait.woken === true,
      endedAt: end ? new Date(end.finishedAt) : null,
    };
  });
  return {
    steps: [...steps]
      .sort(([, a], [, b]) => a.finishedAt.localeCompare(b.finishedAt))
      .map(([name, { value, finishedAt }]) => {
        const kind = waits.get(name)?.kind ?? "step";
        return { name, kind, value, finishedAt: new Date(finishedAt) };
      }),
    waits: reached.sort((a, b) => +a.startedAt - +b.startedAt),
    inbox: inbox.map(({ name, data, sentAt }) => ({ name, data, sentAt: toDate(sentAt) })),
  };
}
