// The last payload of a `debounce` has to be the last one applied. A debounced job gives up its `uniqueKey` as it
// starts, so a later call makes a second job, which the first could outlast or follow with a retry. So the jobs of
// one debounced key get a `fifoKey` of their own, unless the app gave them one.
//
// Among such jobs, a newer one makes an older one needless. An older job that is waiting for a retry is therefore
// cancelled, or a bad payload would hold up its own correction for hours. A review finds such jobs, since a
// debounced job gets a mark when it is enqueued and whenever it fails an attempt.
import { type SQL, sql } from "drizzle-orm";
import type { Insertion, Review, Reviewed } from "../../core/hooks.js";
import { cancel } from "../../core/manage/cancel.js";
import { MARK_OF_NEW_JOB } from "../../core/review/marks.js";
import { executeJson } from "../../db/execute.js";
import { isLockTimeout } from "../../db/query-error.js";
import { anyOf } from "../../db/sql/params.js";
import { among } from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";
import { firstInLine, holderOf } from "./line.js";

/** True of a debounced job whose `fifoKey` was made here. Under a key of the app's, no job replaces another. */
export const HAS_DEBOUNCE_KEY: SQL = sql`(debounced and starts_with(fifo_key, 'debounce "'))`;

export function addDebounceKeys({ spec, jobs }: Insertion): void {
  for (const { row } of jobs) {
    if (!row.debounced || row.fifo_key !== undefined) continue;
    row.fifo_key = `debounce ${JSON.stringify(spec.name)} ${row.unique_key}`;
    row.status = "waiting";
    row.to_review = MARK_OF_NEW_JOB;
  }
}

export const reviewDebounced: Review = {
  concerns: sql`(${HAS_DEBOUNCE_KEY} and status in ('waiting', 'pending'))`,
  run: (db, tables, ids) => cancelSuperseded(db, tables, ids),
};

const cancelSuperseded: Review["run"] = async (db, tables, ids) => {
  const { jobs } = tables;
  // A job that others depend on keeps its attempts, since its cancel would leave them waiting.
  const awaitsRetry = sql`status || '' = 'pending' and failures > 0 and not awaited`;
  const superseded = await executeJson<number[]>(
    db,
    sql`
      select to_json(array(
        select holder.id
        from (select distinct fifo_key as key from ${jobs} where id = ${anyOf(ids)}) as line,
        lateral (
          select id from ${jobs} where id = (${holderOf(jobs, sql`line.key`)}) and ${awaitsRetry} offset 0
        ) as holder,
        lateral (${firstInLine(jobs, sql`line.key`)}) as newer
        where newer.id > holder.id
      ))::text as json`,
  );
  const reviewed: Reviewed = { toClaim: [], toReview: [], postponed: [] };
  if (superseded.length === 0) return reviewed;
  // A locked job is left to its retry. The order holds either way.
  const unlocked = sql`id = any(array(
    select id from ${jobs} where id = ${anyOf(superseded)} and ${awaitsRetry} for no key update skip locked
  ))`;
  const cancelled = await cancel(db, tables, unlocked, { onLock: "skip" }).catch((error) =>
    isLockTimeout(error) ? 0 : Promise.reject(error),
  );
  // The cancel has marked those jobs, and the review of their marks frees the newer ones.
  return cancelled > 0 ? { ...reviewed, toReview: superseded } : reviewed;
};

/**
 * For `queue.retry` of the jobs in the CTE `matched`: false of a debounced job if a newer job of its key has
 * completed or is still to run. Finding the completed ones takes one pass over what the name has completed since
 * the oldest failure.
 */
export function isNewestOfKey({ jobs }: Tables): SQL {
  const newestByKey = sql`
    with own as materialized (
      select name, fifo_key as key, finished_at from ${jobs}
      where id = any(array(select id from matched)) and ${HAS_DEBOUNCE_KEY}
    )
    select jsonb_object_agg(key, id) from (
      select key, max(id) as id from (
        select completed.*
        from (select name, min(finished_at) as since from own group by name) as failed,
        lateral (
          select fifo_key as key, id from ${jobs}
          where name = failed.name and status = 'completed' and finished_at >= failed.since
          offset 0
        ) as completed
        where ${among(sql`completed.key`, sql`select key from own`)}
        union all
        select line.key, greatest(
          (${holderOf(jobs, sql`line.key`)}), (select id from (${firstInLine(jobs, sql`line.key`)}) as first)
        )
        from own as line
      ) as newer
      group by key
    ) as newest`;
  return sql`case when ${HAS_DEBOUNCE_KEY}
    then coalesce(((${newestByKey}) ->> job.fifo_key)::bigint, 0) < job.id else true end`;
}
