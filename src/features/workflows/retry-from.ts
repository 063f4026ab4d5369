// `queue.retry` with `from`, which runs a job again from one of its steps. This file chooses the jobs.
// storage/forgetting.ts deletes that step and the later ones, in the statement that retries the jobs.
import { type SQL, sql } from "drizzle-orm";
import { keyOption } from "../../core/enqueue/keys.js";
import type { TablesAndFeatures } from "../../core/hooks.js";
import { RETRYABLE, retry } from "../../core/manage/retry.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf } from "../../db/sql/params.js";
import { JobsError } from "../../errors.js";
import { describe } from "../../options.js";
import { hasStep } from "./storage/forgetting.js";
import { HAS_OLD_STEPS, movingSteps } from "./storage/older-formats.js";

export function fromOption(where: string, from: unknown): string | undefined {
  return from === undefined ? undefined : keyOption(`${where}: from`, from);
}

export function noSuchStep(from: string): JobsError {
  return new JobsError(
    "INVALID_OPTION",
    `retry: none of the failed or cancelled jobs that match has stored a step named ${describe(from)}. ` +
      "Check the name, or leave out `from` to go on after the last stored step.",
  );
}

interface Match {
  id: number;
  caller: number | null;
  hasStep: boolean;
  isOld: boolean;
}

/** Gives the number of jobs that it has retried, or undefined if some jobs matched and none of them has the step. */
export async function retryFrom(
  db: Handle,
  tables: TablesAndFeatures,
  condition: SQL,
  from: string,
): Promise<number | undefined> {
  const { jobs, jobSteps } = tables;
  const matches = await executeJson<Match[]>(
    db,
    sql`
      select to_json(array(
        select json_build_object(
          'id', id, 'caller', dj_caller, 'hasStep', ${hasStep(tables, from)}, 'isOld', ${HAS_OLD_STEPS}
        )
        from ${jobs} as job
        where id = any(array(select id from ${jobs} where (${condition}) and ${RETRYABLE}))
      ))::text as json`,
  );
  const having = matches.filter(({ hasStep }) => hasStep);
  if (having.length === 0) return matches.length === 0 ? 0 : undefined;

  // A child whose caller matches too is left out. The caller's retry either retries it as it is, or detaches it.
  const callers = new Set<number | null>(having.map(({ id }) => id));
  const chosen = having.filter(({ caller }) => !callers.has(caller));
  const among = (some: Match[]): SQL => sql`id = ${anyOf(some.map(({ id }) => id))}`;

  // Moving the steps into rows changes nothing about the job, so it need not be atomic with the retry.
  const old = chosen.filter(({ isOld }) => isOld);
  if (old.length > 0) {
    const locking = sql`
      select job.ctid as address from ${jobs} as job
      where ${among(old)} and ${RETRYABLE} and ${HAS_OLD_STEPS}
      for no key update`;
    await execute(db, movingSteps(tables, locking));
  }

  const stillHasStep = sql`(select true from ${jobSteps} where job_id = id and name = ${from}::text limit 1)`;
  return retry(db, tables, sql`${among(chosen)} and (${condition}) and ${stillHasStep}`, from);
}
