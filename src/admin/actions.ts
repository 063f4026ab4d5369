// The four changes to jobs: which jobs each applies to, and the statement that makes it.
import { type SQL, sql } from "drizzle-orm";
import { CANCELLABLE, cancel } from "../core/cancel.js";
import { wakeWorkers } from "../core/notify.js";
import { RETRYABLE, retry } from "../core/retry.js";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { deleteUnneeded, notNeeded } from "../features/retention/prune.js";
import { HOLDS_UNIQUE_KEY } from "../schema/indexes.js";
import type { Tables } from "../schema/tables.js";
import type { Action } from "./types.js";

/** Whether each action applies to a row named `job`. */
export const ELIGIBLE: Record<Action, (tables: Tables) => SQL> = {
  // Not if another job has taken its `uniqueKey` since.
  retry: ({ jobs }) => sql`(${RETRYABLE} and (
    job.unique_key is null or job.throttled_until is not null or (
      select true from ${jobs}
      where ${HOLDS_UNIQUE_KEY} and name = job.name and unique_key = job.unique_key
    ) is null
  ))`,
  cancel: () => CANCELLABLE,
  runNow: ({ now }) => sql`(job.status in ('pending', 'waiting') and job.run_at > ${now})`,
  // A job with a `fifoKey` has to finish first, because its finish is what starts the next one.
  delete: (tables) => sql`(
    job.status <> 'processing' and (job.finished_at is not null or job.fifo_key is null)
    and ${notNeeded(tables, sql`job`)}
  )`,
};

/** Each changes the eligible jobs among `which`, and gives their number. */
export const APPLY: Record<Action, (db: Handle, tables: Tables, which: SQL) => Promise<number>> = {
  retry,
  cancel,
  runNow: (db, tables, which) =>
    executeJson(
      db,
      sql`
        with hurried as (
          update ${tables.jobs} as job set run_at = ${tables.begun}
          where (${which}) and ${ELIGIBLE.runNow(tables)}
          returning job.name
        )
        select count(*)::text as json, ${wakeWorkers(tables, sql`hurried`)} from hurried`,
    ),
  delete: (db, tables, which) =>
    deleteUnneeded(
      db,
      tables,
      sql`
        select job.ctid as address from ${tables.jobs} as job
        where (${which}) and ${ELIGIBLE.delete(tables)}
        for update skip locked`,
    ),
};
