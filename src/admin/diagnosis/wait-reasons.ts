// Works out why a job is not running. `obstaclesOf` reads everything that can hold a job back, such
// as delays, pauses, parents, keys and limits, and `waitReasons` turns that into `WaitReason`s.

import { type SQL, sql } from "drizzle-orm";
import { specOf } from "../../core/define/registry.js";
import { pausedUntil } from "../../core/manage/pause.js";
import { lastRunFailed } from "../../core/settle/final-error.js";
import { millis } from "../../db/sql/params.js";
import { firstInLine, holderOf } from "../../features/fifo/line.js";
import { inGroup } from "../../features/limits/group.js";
import { GROUPS } from "../../features/limits/limit-rows.js";
import type { Limits } from "../../features/limits/options.js";
import { type Limit, measure, type Usage } from "../../features/limits/room.js";
import { fullParts, type LimitKind, type UsedUp } from "../../features/limits/used-up.js";
import { MAX_INT } from "../../options.js";
import { LIMITED_RUNNING } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import { FINISHED, type JobStatus, NEVER, type Parked, type StepKind } from "../../schema/types.js";
import type { Context } from "../context.js";
import { nextToEnd } from "../jobs/waits.js";
import { toDate, unindexed } from "../read.js";
import type { RelatedJob, WaitReason, Workers } from "../types/index.js";

const LONGEST_CHAIN = 1_000;
/**
 * While workers keep claiming, a limit that a claim found used up still counts as the reason for
 * this many milliseconds. A limit that sets the pace is not full at every instant.
 */
const LATELY = 10_000;

/** A query for the parents of a row named `job`. The parents that hold the job back come first. */
export function parentsOf({ jobs }: Tables): SQL {
  return sql`
    select id, name, status from ${jobs} as other where other.id = any(job.depends_on)
    order by status = 'completed', (finished_at is null) <> ${RUNS_ANYWAY}, id`;
}

/** True of a job that runs even if a parent fails, so that only unfinished parents hold it back. */
const RUNS_ANYWAY: SQL = sql`((job.dj_options ->> 'onParentFailure' = 'run') is true)`;

/** What has set the `run_at` of a row named `job`, unless it is parked. */
function delayedBy(tables: Tables): SQL {
  return sql`case when ${lastRunFailed(tables)} then 'backoff' when job.locked_at is null then 'delay' else 'snooze' end`;
}

/** The `scheduledBy` of a `JobSummary`. */
export function scheduledBy(tables: Tables): SQL {
  return sql`case when job.status <> 'pending' or job.run_at <= ${tables.now} then null
    when job.dj_parked ? 'messages' then 'message' when job.dj_parked ? 'calls' then 'children'
    when job.dj_parked ? 'retrying' then 'backoff' when job.dj_parked is not null then 'sleep' else ${delayedBy(tables)} end`;
}

/**
 * The `cancelledBy` of a `JobSummary`. It is inferred from the related job's present state, so it
 * is null once that job has been retried.
 */
export function cancelledBy({ jobs }: Tables): SQL {
  const otherStatus = unindexed(sql`other.status`);
  const related = (role: string, condition: SQL): SQL => sql`(
    select json_build_object('role', ${role}::text, 'id', id, 'name', name, 'status', status)
    from ${jobs} as other where ${condition}
  )`;
  return sql`case when job.status = 'cancelled' then coalesce(
    ${related("caller", sql`other.id = job.dj_caller and ${otherStatus} = 'cancelled' and other.finished_at <= job.finished_at`)},
    ${related("parent", sql`other.id = job.blocked_by and job.dj_options ->> 'onParentFailure' = 'cancel' and ${otherStatus} <> 'completed' and other.finished_at <= job.finished_at`)}
  ) end`;
}

/**
 * The id of the job that holds the `fifoKey` of a row named `job`, or else of the next job to get
 * the key. It is null if that is the job itself.
 */
function aheadOnFifoKey({ jobs }: Tables): SQL {
  const key = sql`line.key`;
  return sql`nullif((
    select coalesce((${holderOf(jobs, key)}), (select id from (${firstInLine(jobs, key)}) as first))
    from (select job.fifo_key as key) as line
  ), job.id)`;
}

/**
 * Follows the chain of jobs that a row named `job` waits for, and gives the failed or cancelled job
 * at its end, if there is such a job.
 */
function blockedBy(tables: Tables): SQL {
  const next = sql`case when job.status = 'waiting' then coalesce(job.blocked_by, ${aheadOnFifoKey(tables)}) end`;
  return sql`(
    with recursive chain(id, name, status, next) as (
      select job.id, job.name, job.status, ${next}
      union all
      select link.* from chain,
      lateral (select job.id, job.name, job.status, ${next} from ${tables.jobs} as job where job.id = chain.next offset 0) as link
    )
    select json_build_object('id', id, 'name', name, 'status', status)
    from (select * from chain offset 1 limit ${LONGEST_CHAIN}::int) as link
    where status in ('failed', 'cancelled')
  )`;
}

/** Everything that can hold a job back. Times are milliseconds since 1970. */
export interface Obstacles {
  name: string;
  status: JobStatus;
  now: number;
  runAt: number | string;
  /** What has set its `runAt`, unless it is parked. */
  delayedBy: "delay" | "backoff" | "snooze";
  parked: Parked | null;
  /** For each kind of wait, the earliest time at which a wait of that kind ends by the clock. */
  endsAt: Partial<Record<StepKind, number>> | null;
  /**
   * When the pause of the job's name ends, and that of its limit key. Null if there is no pause.
   */
  paused: number | null;
  keyPaused: number | null;
  parent: RelatedJob | null;
  runsAnyway: boolean;
  /** Another job that holds its `fifoKey`, or else is the next to get it. */
  ahead: RelatedJob | null;
  /** The failed or cancelled job at the far end of the jobs that it waits for. */
  blockedBy: RelatedJob | null;
  usedUp: UsedUp | null;
  usage: Usage;
  keyUsage: Usage;
  /** The usage of each limit group that the job's name has been in. */
  groupUsage: Record<string, Usage> | null;
}

/** `Obstacles` for a row named `job`. */
export function obstaclesOf(tables: Tables): SQL {
  const { jobs, jobLimits } = tables;
  const usage = (running: SQL, key: SQL): SQL => sql`json_build_object(
    'running', (select count(*) from ${jobs} where ${LIMITED_RUNNING} and name = job.name and ${running}),
    'starts', (select starts from ${jobLimits} where name = job.name and key = ${key})
  )`;
  const ofName = (column: SQL): SQL =>
    sql`(select ${column} from ${jobLimits} where name = job.name and key = '')`;
  return sql`json_build_object(
    'name', job.name, 'status', job.status, 'now', ${millis(tables.now)}, 'runAt', ${millis(sql`job.run_at`)},
    'delayedBy', ${delayedBy(tables)},
    'parked', job.dj_parked,
    'endsAt', (select json_object_agg(kind, until) from (
      select step.kind, ${millis(sql`min(step.until)`)} as until
      ${nextToEnd(tables)} and job.dj_parked is not null group by 1
    ) as next),
    'paused', ${ofName(sql`case when paused then ${NEVER}::float8 else ${pausedUntil(tables, sql`pauses`, sql`''`)} end`)},
    'keyPaused', ${ofName(pausedUntil(tables, sql`pauses`, sql`nullif(job.limit_key, '')`))},
    'parent', (select to_json(parent) from (${parentsOf(tables)} limit 1) as parent),
    'runsAnyway', ${RUNS_ANYWAY},
    'ahead', (
      select json_build_object('id', id, 'name', name, 'status', status)
      from (select ${aheadOnFifoKey(tables)} as ahead offset 0) as line, lateral (select * from ${jobs} where id = ahead offset 0) as other
    ),
    'blockedBy', ${blockedBy(tables)},
    'usedUp', ${ofName(sql`record`)},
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
  const { status, now, parent, ahead, blockedBy, parked, paused, keyPaused } = job;
  if (status !== "pending" && status !== "waiting") return [];
  const reasons: WaitReason[] = [];

  if (status === "waiting") {
    const over: readonly string[] = job.runsAnyway ? FINISHED : ["completed"];
    if (parent && !over.includes(parent.status)) reasons.push({ kind: "parent", job: parent });
    if (ahead) reasons.push({ kind: "fifoKey", job: ahead });
    // The job that this job waits for may itself be waiting. The job at the end of that chain is
    // the one to act on, so it is listed first.
    const isNamed = [parent?.id, ahead?.id].includes(blockedBy?.id);
    if (blockedBy && !isNamed) reasons.unshift({ kind: "blocked", job: blockedBy });
  }
  if (Number(job.runAt) > now) {
    if (parked) reasons.push(...parkedFor(parked, job.endsAt ?? {}));
    else reasons.push({ kind: job.delayedBy, until: toDate(job.runAt) });
  }
  if (paused !== null) reasons.push({ kind: "paused", until: endAt(paused) });
  if (keyPaused !== null) reasons.push({ kind: "keyPaused", until: endAt(keyPaused) });
  if (reasons.length > 0) return reasons;

  const definition = registry.definitions.get(job.name);
  const limits = definition && specOf("get", definition).limits;
  if (limits && status === "pending") reasons.push(...limitsReached(limits, job, workers));
  // A limit is not the only reason if there is no worker, since the job will not run when the limit
  // opens either.
  if (reasons.length > 0 && workers.state !== "none") return reasons;
  return [...reasons, { kind: "worker", defined: definition !== undefined, ...workers }];
}

function endAt(time: number | null = null): Date | null {
  return time !== null && time < NEVER ? toDate(time) : null;
}

function parkedFor(
  { messages, calls }: Parked,
  endsAt: NonNullable<Obstacles["endsAt"]>,
): WaitReason[] {
  const { step, sleep, receive } = endsAt;
  const reasons: WaitReason[] = calls ? [{ kind: "children", steps: calls }] : [];
  if (messages) reasons.push({ kind: "message", messages, until: endAt(receive) });
  if (step !== undefined) reasons.push({ kind: "backoff", until: toDate(step) });
  if (sleep !== undefined || reasons.length === 0)
    reasons.push({ kind: "sleep", until: toDate(sleep ?? NEVER) });
  return reasons;
}

/** The limits that are full now, or that the workers' recent claims have used up. */
function limitsReached(
  { whole, group, perKey }: Limits,
  job: Obstacles,
  workers: Workers,
): WaitReason[] {
  const { now } = job;
  const { claimed = 0, ...notes } = job.usedUp ?? {};
  const isFlowing = workers.state !== "none" && claimed > now - LATELY;
  const reached = (kind: LimitKind, limit: Limit, used: Usage): WaitReason[] => {
    const binds = (part: "rate" | "concurrency", period: number): boolean =>
      fullParts(limit, used, now).includes(part) ||
      (isFlowing && (notes[`${kind}.${part}`] ?? 0) > now - period - LATELY);
    const whose = { kind, ...(kind === "limit" && group !== undefined && { group }) };
    // The rate is tested first. A rate that is used up in every period sets the pace, even if the
    // jobs fill the concurrency too.
    if (limit.period && binds("rate", limit.per)) {
      const until = endAt(measure(limit, used, now).opensAt);
      return [{ ...whose, limit: "rate", max: limit.max, per: limit.period, until }];
    }
    if (limit.concurrency === MAX_INT || !binds("concurrency", 0)) return [];
    return [{ ...whose, limit: "concurrency", max: limit.concurrency, until: null }];
  };
  return [
    ...reached("limit", whole, job.groupUsage?.[group ?? ""] ?? job.usage),
    ...(perKey ? reached("keyLimit", perKey, job.keyUsage) : []),
  ];
}
