// `job.restart`: the job starts from the top with an empty step log, so that a job which lives for months replays
// only its latest round. Its id, keys, links and unread messages stay.
import { type SQL, sql, type Table } from "drizzle-orm";
import { perJob, throughFence } from "../../core/settle/fence.js";
import { UNCLAIMED } from "../../core/settle/settle.js";
import { isTransaction } from "../../db/handle.js";
import { LOCKED_RETRY, waitingAtMost } from "../../db/sql/locks.js";
import { plus } from "../../db/sql/params.js";
import { atAddresses, exactly } from "../../db/sql/planner.js";
import { MINUTE } from "../../duration.js";
import { prepare } from "../../payloads/validate.js";
import type { Restart } from "../../worker/held-job.js";
import type { WorkflowRun } from "../../worker/running/run-controls.js";
import { detaching } from "./children/conditions.js";
import { NEXT_GENERATION } from "./storage/parking.js";

/** A watcher may be a little behind, so a restart deletes only the chunks that are older than this. */
const CHUNKS_STAY = MINUTE;

export function restart(running: WorkflowRun, payload: unknown): Promise<unknown> {
  const { name, payload: schema, maxPayloadBytes } = running.job.spec;
  const outcome = async (): Promise<Restart> => {
    const { json } = await prepare({ name, part: "payload" }, schema, payload, maxPayloadBytes);
    return restartWith(json);
  };
  return running.restart(outcome());
}

/** Without a payload, the restart is for an unread message (see messages/unread.ts), and the job keeps its payload. */
export function restartWith(payload?: string): Restart {
  return { kind: "restart", json: payload === undefined ? "[]" : `[${payload}]`, write };
}

const write: Restart["write"] = (db, tables, batch, options) => {
  const { jobs, jobSteps, jobMessages, jobChunks, now } = tables;
  const payload = sql`(${perJob(batch, ({ json }) => json)} -> 0)`;
  const ofJob = (column: SQL): SQL => exactly(column, sql`job.id`);
  const lastChunk = sql`(select max(position) from ${jobChunks} where job_id = job.id)`;
  const set = sql`${UNCLAIMED}, payload = coalesce(${payload}, job.payload), progress = null,
    failures = 0, lost_workers = 0, run_at = ${now}, dj_ready_at = ${now},
    dj_options = coalesce(job.dj_options, '{}') || ${NEXT_GENERATION} || jsonb_strip_nulls(jsonb_build_object(
      'forUnread', ${payload} is null, 'chunksAfter', ${lastChunk}, 'restartedIn', job.attempt
    ))`;

  // The app may have locked a child, or a step's row by deleting a child. The statement then soon times out and is
  // tried again, so that it cannot deadlock with the app.
  const patience = isTransaction(db) ? sql`true` : waitingAtMost(LOCKED_RETRY);
  const each = (rows: SQL): SQL =>
    sql`select found.* from changed as job, lateral (${rows} offset 0) as found where ${patience}`;
  const deleting = (table: Table, which: SQL): SQL =>
    sql`delete from ${table} where ${atAddresses(each(sql`select ctid from ${table} where ${which}`))}`;
  const firstRecentChunk = sql`(
    select position from ${jobChunks} where job_id = job.id and created_at > ${plus(now, -CHUNKS_STAY)}
    order by position limit 1
  )`;
  const isOld = sql`job_id = job.id and position < coalesce(${firstRecentChunk}, ${lastChunk} + 1)`;
  const after = [
    sql`forgotten as (${deleting(jobSteps, ofJob(sql`job_id`))})`,
    sql`results as (${deleting(jobMessages, sql`${ofJob(sql`job_id`)} and child_id is not null`)})`,
    sql`chunks as (${deleting(jobChunks, isOld)})`,
    // A later call under the same name must not find these children, and retention need no longer keep them.
    sql`detached as (${detaching(tables, each(sql`select id from ${jobs} where ${ofJob(sql`dj_caller`)}`))})`,
  ];
  return throughFence(db, tables, batch, { set, after, nowPending: sql`changed` }, options);
};
