import { sql } from "drizzle-orm";
import { counted, span } from "../../admin/format.js";
import { formatCount, type NameStats } from "../../admin/index.js";
import { plus } from "../../db/params.js";
import { type Check, type Finding, orElseOk, type Patient, rowsOf } from "./check.js";

const START_ONE = "Start a worker that handles this name, or look at why the last one ended.";

/** Workers do not register, so this goes by what happens to jobs. */
export const workers: Check = async (patient) => {
  const findings: Finding[] = [];
  for (const entry of (await patient.admin.stats()).names) {
    if ((entry.oldestWait ?? 0) > patient.tolerance) findings.push(await overdue(patient, entry));
  }
  findings.push(...(await untended(patient)));
  return orElseOk(findings, `No due job has waited for more than ${span(patient.tolerance)}.`);
};

async function overdue(patient: Patient, entry: NameStats): Promise<Finding> {
  const { name, paused, defined, counts, oldestWait } = entry;
  const due = `${formatCount(counts.due)} due, the oldest for ${span(oldestWait ?? 0)}`;
  if (paused) {
    const advice = "If that is no longer wanted, run `drizzle-jobs resume` with this name.";
    return { level: "warning", summary: `"${name}" is paused: ${due}.`, advice };
  }
  if (await isWorked(patient, name)) {
    const advice = "Add workers, raise their concurrency, or loosen this name's limits.";
    return { level: "warning", summary: `"${name}" is worked, but behind: ${due}.`, advice };
  }
  if (await isRateLimited(patient, name)) {
    const advice = "If that is too slow, raise the rate in its definition.";
    return { level: "warning", summary: `"${name}" waits for its rate limit: ${due}.`, advice };
  }
  return {
    level: "problem",
    summary: `Nobody works "${name}": ${due}.`,
    advice: defined
      ? `${START_ONE} A worker that is busy with long jobs of other names needs more concurrency.`
      : "This queue does not define that name. Bring its handler back, or cancel the jobs.",
  };
}

/** True if a job of this name is running, or has just completed or thrown. */
async function isWorked({ db, tables, tolerance }: Patient, name: string): Promise<boolean> {
  const { jobs, jobAttempts, now } = tables;
  const lately = plus(now, -tolerance);
  const signs = await rowsOf(
    db,
    sql`
      select 1 from ${jobs}
      where status = 'processing' and name = ${name}::text and locked_until > ${now}
      union all
      select 1 from ${jobs}
      where name = ${name}::text and status = 'completed' and finished_at > ${lately}
      union all
      select 1 from (select job_id, finished_at from ${jobAttempts} order by id desc limit 1000) as last
      join ${jobs} as job on job.id = last.job_id
      where job.name = ${name}::text and last.finished_at > ${lately}
      limit 1`,
  );
  return signs.length > 0;
}

async function isRateLimited({ admin }: Patient, name: string): Promise<boolean> {
  const [first] = (await admin.list({ name, status: "pending" }, { limit: 1 })).jobs;
  const job = first && (await admin.get(first.id));
  return Boolean(job?.waitingFor.some((reason) => "limit" in reason && reason.limit === "rate"));
}

/** Jobs that never become due while no worker runs at all. */
async function untended({ db, tables, tolerance }: Patient): Promise<Finding[]> {
  const { jobs, now } = tables;
  const longAgo = plus(now, -tolerance);
  const groups = await rowsOf<{ name: string; lapsed: boolean; count: number }>(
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
      ? `Nobody works "${name}": ${counted(count)} lost a worker, and no other has taken over.`
      : `Nobody works "${name}": no worker has looked at its jobs with a fifoKey or parents.`,
    advice: START_ONE,
  }));
}
