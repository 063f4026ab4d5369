// Why a job is not running.

import { type SQL, sql } from "drizzle-orm";
import { pausedUntil } from "../core/pause.js";
import { specOf } from "../core/registry.js";
import { millis } from "../db/params.js";
import { firstInLine, holderOf } from "../features/fifo/line.js";
import { GROUPS, inGroup } from "../features/limits/group.js";
import type { Limits } from "../features/limits/options.js";
import { type Limit, measure, type Usage } from "../features/limits/room.js";
import { NEVER } from "../features/workflows/storage/parking.js";
import { LIMITED_RUNNING } from "../schema/indexes.js";
import type { Tables } from "../schema/tables.js";
import { FINISHED, type JobStatus, type Parked } from "../schema/types.js";
import type { Context } from "./context.js";
import { lastFailure } from "./last-error.js";
import { toDate } from "./read.js";
import type { RelatedJob, WaitReason, Workers } from "./types/index.js";
import { nextToEnd } from "./waits.js";

/** The parents of a row named `job`, those that hold it up first. */
export function parentsOf({ jobs }: Tables): SQL {
  return sql`
    select id, name, status from ${jobs} as other where other.id = any(job.depends_on)
    order by status = 'completed', (finished_at is null) <> ${RUNS_ANYWAY}, id`;
}

/** A parent that has failed is what holds a job up, unless this is true of the job. */
const RUNS_ANYWAY: SQL = sql`((job.dj_options ->> 'onParentFailure' = 'run') is true)`;

/** What has set the `run_at` of a row named `job`, unless it is parked. */
function delayedBy(tables: Tables): SQL {
  // A snooze gives its attempt's number back, so only the time tells it from the failure before.
  const lastRunFailed = lastFailure(
    tables,
    sql`last.started_at is not distinct from job.locked_at`,
  );
  return sql`case when ${lastRunFailed} then 'backoff' when job.locked_at is null then 'delay' else 'snooze' end`;
}

/** The `scheduledBy` of a `JobSummary`. */
export function scheduledBy(tables: Tables): SQL {
  return sql`case when job.status <> 'pending' or job.run_at <= ${tables.now} then null
    when job.dj_parked ? 'messages' then 'message' when job.dj_parked ? 'calls' then 'children'
    when job.dj_parked is not null then 'sleep' else ${delayedBy(tables)} end`;
}

/** All that can hold a job back. Times are milliseconds since 1970. */
export interface Obstacles {
  name: string;
  status: JobStatus;
  now: number;
  runAt: number | string;
  /** What has set its `runAt`, unless it is parked. */
  delayedBy: "delay" | "backoff" | "snooze";
  parked: Parked | null;
  /** When the next of its waits ends by itself. */
  wakesAt: number | null;
  /** When each pause ends. */
  paused: number | null;
  keyPaused: number | null;
  parent: RelatedJob | null;
  runsAnyway: boolean;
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
  const pause = (until: SQL): SQL =>
    sql`(select ${until} from ${jobLimits} where name = job.name and key = '')`;
  return sql`json_build_object(
    'name', job.name, 'status', job.status, 'now', ${millis(tables.now)}, 'runAt', ${millis(sql`job.run_at`)},
    'delayedBy', ${delayedBy(tables)},
    'parked', job.dj_parked,
    'wakesAt', (select ${millis(sql`min(step.until)`)} ${nextToEnd(tables)} and job.dj_parked is not null),
    'paused', ${pause(sql`case when paused then ${NEVER}::float8 else ${pausedUntil(tables, sql`pauses`, sql`''`)} end`)},
    'keyPaused', ${pause(pausedUntil(tables, sql`pauses`, sql`nullif(job.limit_key, '')`))},
    'parent', (select to_json(parent) from (${parentsOf(tables)} limit 1) as parent),
    'runsAnyway', ${RUNS_ANYWAY},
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

export function waitReasons({ registry }: Context, job: Obstacles, workers: Workers): WaitReason[] {
  const { status, now, parent, ahead, parked, paused, keyPaused } = job;
  if (status !== "pending" && status !== "waiting") return [];
  const reasons: WaitReason[] = [];

  if (status === "waiting") {
    const over: readonly string[] = job.runsAnyway ? FINISHED : ["completed"];
    if (parent && !over.includes(parent.status)) reasons.push({ kind: "parent", job: parent });
    if (ahead) reasons.push({ kind: "fifoKey", job: ahead });
  }
  if (Number(job.runAt) > now) {
    if (parked) reasons.push(...parkedFor(parked, endAt(job.wakesAt)));
    else reasons.push({ kind: job.delayedBy, until: toDate(job.runAt) });
  }
  if (paused !== null) reasons.push({ kind: "paused", until: endAt(paused) });
  if (keyPaused !== null) reasons.push({ kind: "keyPaused", until: endAt(keyPaused) });
  if (reasons.length > 0) return reasons;

  const definition = registry.definitions.get(job.name);
  const limits = definition && specOf("get", definition).limits;
  if (limits && status === "pending") reasons.push(...limitsReached(limits, job));
  // If no worker is there, the job will not run when the limit opens either.
  if (reasons.length > 0 && workers.state !== "none") return reasons;
  return [...reasons, { kind: "worker", defined: definition !== undefined, ...workers }];
}

function endAt(time: number | null): Date | null {
  return time !== null && time < NEVER ? toDate(time) : null;
}

function parkedFor({ messages, calls }: Parked, until: Date | null): WaitReason[] {
  const reasons: WaitReason[] = calls ? [{ kind: "children", steps: calls }] : [];
  if (messages) reasons.push({ kind: "message", messages, until });
  else if (until || !calls) reasons.push({ kind: "sleep", until: until ?? toDate(NEVER) });
  return reasons;
}

function limitsReached({ whole, group, perKey }: Limits, job: Obstacles): WaitReason[] {
  const reached = (kind: "limit" | "keyLimit", limit: Limit, used: Usage): WaitReason[] => {
    const whose = { kind, ...(kind === "limit" && group !== undefined && { group }) };
    if (used.running >= limit.concurrency) {
      return [{ ...whose, limit: "concurrency", max: limit.concurrency, until: null }];
    }
    const { room, opensAt } = measure(limit, used, job.now);
    return room > 0
      ? []
      : [{ ...whose, limit: "rate", max: limit.max, per: limit.period, until: endAt(opensAt) }];
  };
  return [
    ...reached("limit", whole, job.groupUsage?.[group ?? ""] ?? job.usage),
    ...(perKey ? reached("keyLimit", perKey, job.keyUsage) : []),
  ];
}
