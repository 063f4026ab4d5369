// The changes to jobs: which jobs each applies to, and the statement that makes it.
import { type SQL, sql } from "drizzle-orm";
import { cancel, cancellable } from "../core/cancel.js";
import { deleteUnneeded, notNeeded } from "../core/delete.js";
import { notifyEach } from "../core/notify.js";
import { RETRYABLE, retry } from "../core/retry.js";
import type { TablesAndFeatures } from "../core/seams.js";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { millis } from "../db/params.js";
import { mayTakeKeyBack } from "../features/unique/index.js";
import { IS_PARKED, wake } from "../features/workflows/parking.js";
import type { Action } from "./types/index.js";
import { NEXT_TO_END } from "./waits.js";

/** Each piece of SQL is about a row named `job`. */
interface Rules {
  eligible(tables: TablesAndFeatures): SQL;
  /** If someone could expect it of more jobs than are eligible: those, and a key of `Left` for each. */
  concerns?: SQL;
  obstacle?(tables: TablesAndFeatures): SQL;
  /** True unless what the action would end has begun after `time`, and so is not what was meant. */
  asChosen?(time: number): SQL;
  /** Changes the eligible jobs among `which`, and gives their number. */
  apply(db: Handle, tables: TablesAndFeatures, which: SQL): Promise<number>;
}

const SLEEP: SQL = sql`(select key ${NEXT_TO_END} and value ->> 'kind' = 'sleep' order by value -> 'until' limit 1)`;

export const RULES: Record<Action, Rules> = {
  retry: {
    eligible: (tables) => sql`(${RETRYABLE} and ${mayTakeKeyBack(tables)})`,
    concerns: RETRYABLE,
    obstacle: (tables) =>
      sql`case when ${RETRYABLE} and not ${mayTakeKeyBack(tables)} then 'keyTaken' end`,
    apply: retry,
  },
  cancel: { eligible: cancellable, apply: cancel },
  // A parked job would only find that its wait is not over.
  runNow: makingDue(
    ({ now }) =>
      sql`(job.status in ('pending', 'waiting') and job.run_at > ${now} and job.dj_parked is null)`,
    ({ begun }) => sql`run_at = ${begun}, dj_ready_at = ${begun}`,
  ),
  wake: {
    ...makingDue(
      ({ now }) => sql`(${IS_PARKED} and job.run_at > ${now} and ${SLEEP} is not null)`,
      (tables) => sql`${wake(tables, sql`true`)},
        dj_waits = jsonb_set(job.dj_waits, array[${SLEEP}], job.dj_waits -> ${SLEEP}
          || jsonb_build_object('until', floor(${millis(tables.now)}), 'woken', true))`,
    ),
    asChosen: (time) => sql`(job.dj_waits -> ${SLEEP} -> 'since')::float8 <= ${time}::float8`,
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

// A job with a `fifoKey` has to finish first, because its finish is what starts the next one.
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
