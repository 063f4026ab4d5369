// The four changes to jobs: which jobs each applies to, and the statement that makes it.
import { type SQL, sql } from "drizzle-orm";
import { cancel, cancellable } from "../core/cancel.js";
import { deleteUnneeded, notNeeded } from "../core/delete.js";
import { notifyEach } from "../core/notify.js";
import { RETRYABLE, retry } from "../core/retry.js";
import type { Store } from "../core/seams.js";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { mayTakeKeyBack } from "../features/unique/index.js";
import type { Action } from "./types.js";

/** Whether each action applies to a row named `job`. */
export const ELIGIBLE: Record<Action, (tables: Store) => SQL> = {
  retry: (tables) => sql`(${RETRYABLE} and ${mayTakeKeyBack(tables)})`,
  cancel: cancellable,
  runNow: ({ now }) => sql`(job.status in ('pending', 'waiting') and job.run_at > ${now})`,
  // A job with a `fifoKey` has to finish first, because its finish is what starts the next one.
  delete: (tables) => sql`(
    job.status <> 'processing' and (job.finished_at is not null or job.fifo_key is null)
    and ${notNeeded(tables)}
  )`,
};

/** Each changes the eligible jobs among `which`, and gives their number. */
export const APPLY: Record<Action, (db: Handle, tables: Store, which: SQL) => Promise<number>> = {
  retry,
  cancel,
  runNow: (db, tables, which) =>
    executeJson(
      db,
      sql`
        with hurried as (
          update ${tables.jobs} as job set run_at = ${tables.begun}, dj_ready_at = ${tables.begun}
          where (${which}) and ${ELIGIBLE.runNow(tables)}
          returning job.name
        )
        select count(*)::text as json, ${notifyEach(tables, sql`hurried`)} from hurried`,
    ),
  delete: (db, tables, which) =>
    deleteUnneeded(db, tables, sql`(${which}) and ${ELIGIBLE.delete(tables)}`),
};
