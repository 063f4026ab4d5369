// Why a job is not running.

import { type SQL, sql } from "drizzle-orm";
import { notPaused, pausedUntil } from "../core/pause.js";
import { firstInLine, holderOf } from "../features/fifo/line.js";
import { GROUPS, inGroup } from "../features/limits/group.js";
import type { Limits } from "../features/limits/options.js";
import { type Limit, measure, type Usage } from "../features/limits/room.js";
import { NEVER } from "../features/workflows/parking.js";
import { LIMITED_RUNNING } from "../schema/indexes.js";
import type { Tables } from "../schema/tables.js";
import type { Parked } from "../schema/types.js";
import type { JobDetails, RelatedJob, WaitReason } from "./types.js";

/** A parent that has failed is what holds a job up, unless this is true of the job. */
export const RUNS_ANYWAY: SQL = sql`((job.dj_options ->> 'onParentFailure' = 'run') is true)`;

/** What can hold a job back, apart from its own row and its parents. */
export interface Obstacles {
  paused: boolean;
  keyPaused: boolean;
  runsAnyway: boolean;
  parked: Parked | null;
  /** Another job that holds its `fifoKey`, or else is the next to get it. */
  ahead: RelatedJob | null;
  usage: Usage;
  keyUsage: Usage;
  /** By each group that its name has been in. */
  groupUsage: Record<string, Usage> | null;
}

/** `Obstacles` for a row named `job`. */
export function obstaclesOf(tables: Tables): SQL {
  const { jobs, jobLimits } = tables;
  const key = sql`line.key`;
  const usage = (running: SQL, key: SQL): SQL => sql`json_build_object(
    'running', (select count(*) from ${jobs} where ${LIMITED_RUNNING} and name = job.name and ${running}),
    'starts', (select starts from ${jobLimits} where name = job.name and key = ${key})
  )`;
  return sql`json_build_object(
    'paused', not (${notPaused(tables, sql`job.name`)}),
    'parked', job.dj_parked,
    'runsAnyway', ${RUNS_ANYWAY},
    'keyPaused', (
      select ${pausedUntil(tables, sql`pauses`, sql`nullif(job.limit_key, '')`)} from ${jobLimits} where name = job.name and key = ''
    ) is not null,
    'ahead', (
      select json_build_object('id', id, 'name', name, 'status', status) from ${jobs}
      where id <> job.id and id = (
        select coalesce((${holderOf(jobs, key)}), (select id from (${firstInLine(jobs, key)}) as first))
        from (select job.fifo_key as key) as line
      )
    ),
    'usage', ${usage(sql`true`, sql`''`)},
    'groupUsage', (
      select json_object_agg(key, json_build_object('starts', starts, 'running', (
        select count(*) from ${jobs} where ${LIMITED_RUNNING} and ${inGroup(sql`shared.members`, sql`job.name`)}
      )))
      from ${jobLimits} as shared
      where name = ${GROUPS}::text and (members -> 'claimed' ? job.name or members -> 'waiting' ? job.name)
    ),
    'keyUsage', ${usage(sql`limit_key = job.limit_key`, sql`nullif(job.limit_key, '')`)}
  )`;
}

export function waitReasons(
  job: Omit<JobDetails, "waitingFor">,
  { paused, keyPaused, runsAnyway, parked, ahead, usage, keyUsage, groupUsage }: Obstacles,
  limits: Limits | undefined,
): WaitReason[] {
  if (job.status !== "pending" && job.status !== "waiting") return [];
  const reasons: WaitReason[] = [];

  if (job.status === "waiting") {
    const [parent] = job.parents;
    const over = runsAnyway ? ["completed", "failed", "cancelled"] : ["completed"];
    if (parent && !over.includes(parent.status)) reasons.push({ kind: "parent", job: parent });
    if (ahead) reasons.push({ kind: "fifoKey", job: ahead });
  }
  if (job.runAt > job.now && parked) {
    reasons.push(...parkedFor(parked, job.runAt));
  } else if (job.runAt > job.now) {
    // If the latest attempt left no error, the handler snoozed the job, which counts as a delay.
    const failedLast = job.attempts.at(-1)?.attempt === job.attempt;
    reasons.push({ kind: failedLast ? "backoff" : "delay", until: job.runAt });
  }
  if (paused) reasons.push({ kind: "paused" });
  if (keyPaused) reasons.push({ kind: "keyPaused" });
  if (reasons.length === 0 && job.status === "pending" && limits) {
    reasons.push(
      ...reached("limit", limits.whole, groupUsage?.[limits.group ?? ""] ?? usage, job.now),
    );
    if (limits.perKey) reasons.push(...reached("keyLimit", limits.perKey, keyUsage, job.now));
  }
  return reasons.length > 0 ? reasons : [{ kind: "worker" }];
}

function parkedFor({ messages, calls }: Parked, runAt: Date): WaitReason[] {
  const until = runAt.getTime() < NEVER ? runAt : null;
  const reasons: WaitReason[] = calls ? [{ kind: "children", steps: calls }] : [];
  if (messages) reasons.push({ kind: "message", messages, until });
  else if (until) reasons.push({ kind: "sleep", until });
  return reasons;
}

function reached(kind: "limit" | "keyLimit", limit: Limit, used: Usage, now: Date): WaitReason[] {
  if (used.running >= limit.concurrency) {
    return [{ kind, limit: "concurrency", max: limit.concurrency }];
  }
  const { room } = measure(limit, used, now.getTime());
  return room > 0 ? [] : [{ kind, limit: "rate", max: limit.max }];
}
