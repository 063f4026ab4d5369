// Why a job is not running.
import { type SQL, sql } from "drizzle-orm";
import { notPaused } from "../core/pause.js";
import { exactly, NO_SORT } from "../db/planner.js";
import { type Limits, measure } from "../features/limits/limits.js";
import type { Limit, Usage } from "../features/limits/usage.js";
import { HOLDS_FIFO_KEY, LIMITED_RUNNING } from "../schema/indexes.js";
import type { Tables } from "../schema/tables.js";
import type { JobDetails, RelatedJob, WaitReason } from "./types.js";

/** What can hold a job back, apart from its own row and its parents. */
export interface Obstacles {
  paused: boolean;
  /** Another job that holds its `fifoKey`, or else is the next to get it. */
  ahead: RelatedJob | null;
  usage: Usage;
  keyUsage: Usage;
}

/** `Obstacles` for a row named `job`. */
export function obstaclesOf(tables: Tables): SQL {
  const { jobs, jobLimits } = tables;
  const usage = (running: SQL, key: SQL): SQL => sql`json_build_object(
    'running', (select count(*) from ${jobs} where ${LIMITED_RUNNING} and name = job.name and ${running}),
    'starts', (select starts from ${jobLimits} where name = job.name and key = ${key})
  )`;
  return sql`json_build_object(
    'paused', not (${notPaused(tables, sql`job.name`)}),
    'ahead', (select to_json(ahead) from (
      (select id, name, status from ${jobs} where ${HOLDS_FIFO_KEY} and fifo_key = job.fifo_key)
      union all
      (select id, name, status from ${jobs}, ${NO_SORT}
       where status = 'waiting' and ${exactly(sql`fifo_key`, sql`job.fifo_key`)}
       order by fifo_key, id limit 1)
      limit 1
    ) as ahead where ahead.id <> job.id),
    'usage', ${usage(sql`true`, sql`''`)},
    'keyUsage', ${usage(sql`limit_key = job.limit_key`, sql`nullif(job.limit_key, '')`)}
  )`;
}

export function waitReasons(
  job: Omit<JobDetails, "waitingFor">,
  { paused, ahead, usage, keyUsage }: Obstacles,
  limits: Limits | undefined,
): WaitReason[] {
  if (job.status !== "pending" && job.status !== "waiting") return [];
  const reasons: WaitReason[] = [];

  if (job.status === "waiting") {
    const [parent] = job.parents;
    if (parent && parent.status !== "completed") reasons.push({ kind: "parent", job: parent });
    if (ahead) reasons.push({ kind: "fifoKey", job: ahead });
  }
  if (job.runAt > job.now) {
    // If the latest attempt left no error, the handler snoozed the job, which counts as a delay.
    const failedLast = job.attempts.at(-1)?.attempt === job.attempt;
    reasons.push({ kind: failedLast ? "backoff" : "delay", until: job.runAt });
  }
  if (paused) reasons.push({ kind: "paused" });
  if (reasons.length === 0 && job.status === "pending" && limits) {
    reasons.push(...reached("limit", limits.whole, usage, job.now));
    if (limits.perKey) reasons.push(...reached("keyLimit", limits.perKey, keyUsage, job.now));
  }
  return reasons.length > 0 ? reasons : [{ kind: "worker" }];
}

function reached(kind: "limit" | "keyLimit", limit: Limit, used: Usage, now: Date): WaitReason[] {
  if (used.running >= limit.concurrency) {
    return [{ kind, limit: "concurrency", max: limit.concurrency }];
  }
  const { room } = measure(limit, used, now.getTime());
  return room > 0 ? [] : [{ kind, limit: "rate", max: limit.max }];
}
