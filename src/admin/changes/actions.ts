// The admin's actions, such as retry and delete. For each, this file says which jobs it applies to,
// why it may leave a job alone, and which statement makes the change. bulk.ts runs them.
import { type SQL, sql } from "drizzle-orm";
import type { TablesAndFeatures } from "../../core/hooks.js";
import { cancel, cancellable } from "../../core/manage/cancel.js";
import { deleteUnneeded, notNeeded } from "../../core/manage/delete.js";
import { RETRYABLE, retry } from "../../core/manage/retry.js";
import { notifyEach } from "../../core/notify.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { millis } from "../../db/sql/params.js";
import { seemingCheap } from "../../db/sql/planner.js";
import { mayTakeKeyBack } from "../../features/unique/index.js";
import { retryFrom } from "../../features/workflows/retry-from.js";
import { hasStep } from "../../features/workflows/storage/forgetting.js";
import { HAS_OLD_STEPS, movingSteps } from "../../features/workflows/storage/older-formats.js";
import { IS_PARKED, wake } from "../../features/workflows/storage/parking.js";
import { nextToEnd } from "../jobs/waits.js";
import type { Action } from "../types/index.js";

/** What defines an action. In each piece of SQL, the job's row is named `job`. */
interface Rules {
  /** True of a job that the action can change. */
  eligible(tables: TablesAndFeatures): SQL;
  /**
   * The jobs that a user would expect the action to change, if that is more than the `eligible`.
   */
  concerns?: SQL;
  /** Why the action leaves such a job alone, as a key of `Left`. */
  obstacle?(tables: TablesAndFeatures): SQL;
  /**
   * False if the thing that the action would end, such as a sleep, began after the user chose the
   * job at `time`. The user cannot have meant that one.
   */
  asChosen?(tables: TablesAndFeatures, time: number): SQL;
  /** Changes the eligible jobs among `which`, and returns their number. */
  apply(db: Handle, tables: TablesAndFeatures, which: SQL): Promise<number>;
}

/** A column of the sleep that a parked job is waiting for. */
function nextSleep(tables: TablesAndFeatures, column: SQL, type: SQL = sql`text`): SQL {
  const found = sql`(select ${column} ${nextToEnd(tables)} and step.kind = 'sleep' order by step.until limit 1)`;
  return sql`(${seemingCheap(found, type, sql`sleep`)})`;
}

function isSleeping(tables: TablesAndFeatures): SQL {
  return sql`(${IS_PARKED} and job.run_at > ${tables.now} and ${nextSleep(tables, sql`step.name`)} is not null)`;
}

export const RULES: Record<Action, Rules> = {
  retry: {
    eligible: (tables) => sql`(${RETRYABLE} and ${mayTakeKeyBack(tables)})`,
    concerns: RETRYABLE,
    obstacle: (tables) =>
      sql`case when ${RETRYABLE} and not ${mayTakeKeyBack(tables)} then 'keyTaken' end`,
    apply: retry,
  },
  cancel: { eligible: cancellable, apply: cancel },
  // Parked jobs are left out. Run early, such a job would only find that its wait is not over.
  runNow: makingDue(
    ({ now }) =>
      sql`(job.status in ('pending', 'waiting') and job.run_at > ${now} and job.dj_parked is null)`,
    ({ begun }) => sql`run_at = ${begun}, dj_ready_at = ${begun}`,
  ),
  wake: {
    eligible: isSleeping,
    asChosen: (tables, time) =>
      sql`floor(${nextSleep(tables, millis(sql`step.started_at`), sql`float8`)}) <= ${time}::float8`,
    apply: endSleeps,
  },
  delete: {
    eligible: deletable,
    concerns: sql`true`,
    obstacle: (tables) => sql`case when job.status = 'processing' then 'running'
      when ${deletable(tables)} then 'locked' else 'needed' end`,
    apply: (db, tables, which) =>
      deleteUnneeded(db, tables, sql`(${which}) and ${deletable(tables)}`),
  },
};

/** An action, and for a retry the step that it starts from. */
export interface Intent {
  action: Action;
  from?: string | undefined;
}

export function rulesOf({ action, from }: Intent): Rules {
  if (from === undefined) return RULES[action];
  const { eligible, obstacle } = RULES.retry;
  return {
    ...RULES.retry,
    eligible: (tables) => sql`(${eligible(tables)} and ${hasStep(tables, from)})`,
    obstacle: (tables) =>
      sql`case when ${RETRYABLE} and not ${hasStep(tables, from)} then 'noStep' else ${obstacle?.(tables)} end`,
    apply: async (db, tables, which) => (await retryFrom(db, tables, which, from)) ?? 0,
  };
}

// An unfinished job with a `fifoKey` cannot be deleted, because its finish is what frees the key's
// next job.
function deletable(tables: TablesAndFeatures): SQL {
  return sql`(
    job.status <> 'processing' and (job.finished_at is not null or job.fifo_key is null)
    and ${notNeeded(tables)}
  )`;
}

function makingDue(eligible: Rules["eligible"], set: (tables: TablesAndFeatures) => SQL): Rules {
  const apply: Rules["apply"] = (db, tables, which) =>
    executeJson(
      db,
      sql`
        with hurried as (
          update ${tables.jobs} as job set ${set(tables)}
          where (${which}) and ${eligible(tables)}
          returning job.name
        )
        select count(*)::text as json, ${notifyEach(tables, sql`hurried`)} from hurried`,
    );
  return { eligible, apply };
}

/** Ends the next sleep of each job now. Steps in an older release's format are converted first. */
async function endSleeps(db: Handle, tables: TablesAndFeatures, which: SQL): Promise<number> {
  const { jobs, jobSteps, now } = tables;
  // `is true` keeps Postgres from searching the index of all pending jobs for a few ids.
  const sleepers = (columns: SQL, old: SQL): SQL => sql`
    select ${columns} from ${jobs} as job where (${which}) and ${isSleeping(tables)} is true and ${old}
    for no key update`;
  await execute(db, movingSteps(tables, sleepers(sql`job.ctid as address`, HAS_OLD_STEPS)));
  return executeJson(
    db,
    sql`
      with sleepers as materialized (
        ${sleepers(sql`job.id, ${nextSleep(tables, sql`step.name`)} as sleep`, sql`not ${HAS_OLD_STEPS}`)}
      ),
      ended as (
        update ${jobSteps}
        set until = date_trunc('milliseconds', ${now}), details = (details::jsonb || '{"woken":true}')::json
        where ctid = any(array(
          select (
            select ctid from ${jobSteps} where job_id = sleepers.id and name = sleep order by try desc limit 1
          ) from sleepers
        ))
      ),
      hurried as (
        update ${jobs} as job set ${wake(tables, sql`true`)} where id = any(array(select id from sleepers))
        returning name
      )
      select count(*)::text as json, ${notifyEach(tables, sql`hurried`)} from hurried`,
  );
}
