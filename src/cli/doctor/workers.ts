// Finds jobs that have waited too long, and says what to do about each reason.

import { sql } from "drizzle-orm";
import { type Trouble, troubleOf } from "../../admin/diagnosis/explain.js";
import { counted, span } from "../../admin/format.js";
import type { NameStats } from "../../admin/index.js";
import { readRows } from "../../admin/read.js";
import { plus } from "../../db/sql/params.js";
import { mentions } from "../output/mentions.js";
import { type Check, type CheckContext, type Finding, orElseOk } from "./check.js";

const START_ONE = "Start a worker that handles this name, or look at why the last one ended.";

/** It gives the same reasons as `stats` and the dashboard, and adds what to do. */
export const workers: Check = async (context) => {
  const { names, now } = await context.admin.stats();
  const findings: Finding[] = names.flatMap((entry) =>
    troubleOf(entry, mentions(entry.name, now), context.tolerance).map((trouble) => ({
      summary: trouble.text.join(""),
      ...verdictOn(entry, trouble),
    })),
  );
  findings.push(...(await untended(context)));
  return orElseOk(findings, `No due job has waited for more than ${span(context.tolerance)}.`);
};

function verdictOn({ why }: NameStats, { state }: Trouble<string>): Omit<Finding, "summary"> {
  const warning = (advice: string): Omit<Finding, "summary"> => ({ level: "warning", advice });
  if (state !== "due") return warning("`drizzle-jobs show` with that job's id has its error.");
  const reasons = why[state]?.waitingFor ?? [];
  // Next to a limit, `worker` is listed only if no worker runs, which is the more serious reason.
  const reason = reasons.find(({ kind }) => kind === "worker") ?? reasons[0];
  if (reason?.kind === "paused")
    return warning("If that is no longer wanted, run `drizzle-jobs resume` with this name.");
  if (reason?.kind === "keyPaused") return warning("If that is no longer wanted, resume the key.");
  if (reason?.kind !== "worker")
    return warning("If that is too slow, raise the limit in its definition.");
  if (reason.state === "busy") return warning("Add workers, or raise their concurrency.");
  if (reason.state === "free") {
    const advice =
      "Look at the worker's log, and for a transaction that keeps the job's row locked.";
    return { level: "problem", advice };
  }
  return {
    level: "problem",
    advice: reason.defined ? START_ONE : "Bring its handler back, or cancel the jobs.",
  };
}

/**
 * Finds the jobs that cannot even become due while no worker runs: those with an expired lease, and
 * waiting jobs that no worker has reviewed.
 */
async function untended({ db, tables, tolerance }: CheckContext): Promise<Finding[]> {
  const { jobs, now } = tables;
  const longAgo = plus(now, -tolerance);
  const groups = await readRows<{ name: string; lapsed: boolean; count: number }>(
    db,
    sql`
      select name, true as lapsed, count(*) from ${jobs}
      where status = 'processing' and coalesce(locked_until, '-infinity') < ${longAgo}
      group by name
      union all
      select name, false, count(*) from ${jobs}
      where to_review <> 'next' and status = 'waiting' and greatest(run_at, created_at) < ${longAgo}
      group by name`,
  );
  return groups.map(({ name, lapsed, count }) => ({
    level: "problem",
    summary: lapsed
      ? `No worker handles "${name}": ${counted(count)} lost a worker, and no other has taken over.`
      : `No worker handles "${name}": none has checked whether its jobs with a fifoKey or parents can run.`,
    advice: START_ONE,
  }));
}
