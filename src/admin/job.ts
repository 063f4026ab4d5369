import { fromJsonToShow } from "../core/json.js";
import { specOf } from "../core/registry.js";
import { type Limits, measure } from "../features/limits/limits.js";
import type { Limit, Usage } from "../features/limits/usage.js";
import type { Steps } from "../schema/types.js";
import { type Context, toDate, toDateOrNull } from "./context.js";
import { jobId } from "./filter.js";
import { toSummary } from "./lists.js";
import { type JobRow, readJob } from "./sql/job.js";
import type { JobDetails, WaitReason } from "./types.js";

export async function getJob(context: Context, id: number): Promise<JobDetails | undefined> {
  const row = await readJob(context.db, context.tables, jobId("get: the id", id));
  if (!row) return undefined;
  const definition = context.registry.definitions.get(row.name);
  const spec = definition && specOf("get", definition);

  const { paused: _paused, holder: _holder, usage: _usage, keyUsage: _keyUsage, ...job } = row;
  return {
    ...job,
    ...toSummary(row),
    now: toDate(row.now),
    maxAttempts: row.maxAttempts ?? spec?.maxAttempts ?? null,
    lockedUntil: toDateOrNull(row.lockedUntil),
    tickAt: toDateOrNull(row.tickAt),
    payload: fromJsonToShow(row.payload),
    result: fromJsonToShow(row.result),
    progress: fromJsonToShow(row.progress),
    steps: Object.entries(fromJsonToShow(row.steps ?? "{}") as Steps)
      .sort(([, a], [, b]) => a.finishedAt.localeCompare(b.finishedAt))
      .map(([name, step]) => ({ name, value: step.value, finishedAt: new Date(step.finishedAt) })),
    attempts: row.attempts.toReversed().map((attempt) => ({
      ...attempt,
      startedAt: toDateOrNull(attempt.startedAt),
      finishedAt: toDate(attempt.finishedAt),
    })),
    waitingFor: waitReasons(row, spec?.limits),
  };
}

function waitReasons(job: JobRow, limits: Limits | undefined): WaitReason[] {
  if (job.status !== "pending" && job.status !== "waiting") return [];
  const reasons: WaitReason[] = [];

  if (job.status === "waiting") {
    const [parent] = job.parents;
    if (parent && parent.status !== "completed") reasons.push({ kind: "parent", job: parent });
    if (job.holder) reasons.push({ kind: "fifoKey", job: job.holder });
  }
  if (Number(job.runAt) > job.now) {
    // A later attempt that left no error was snoozed.
    const failedLast = job.attempts[0]?.attempt === job.attempt;
    reasons.push({ kind: failedLast ? "backoff" : "delay", until: toDate(job.runAt) });
  }
  if (job.paused) reasons.push({ kind: "paused" });
  if (reasons.length === 0 && job.status === "pending" && limits) {
    reasons.push(...reached("limit", limits.whole, job.usage, job.now));
    if (limits.perKey) reasons.push(...reached("keyLimit", limits.perKey, job.keyUsage, job.now));
  }
  return reasons.length > 0 ? reasons : [{ kind: "worker" }];
}

function reached(kind: "limit" | "keyLimit", limit: Limit, used: Usage, now: number): WaitReason[] {
  if (used.running >= limit.concurrency) {
    return [{ kind, limit: "concurrency", max: limit.concurrency }];
  }
  return measure(limit, used, now).room > 0 ? [] : [{ kind, limit: "rate", max: limit.max }];
}
