// Keeps a child's result if the child's row is deleted. If one of the app's columns on `jobs` has ON DELETE
// CASCADE, that can happen at any moment, even in the transaction that completes the child, and the caller would
// take the child for cancelled. So in such a queue, a child first copies its result to `job_messages`. The caller
// looks there only if the child's row is gone.
import { sql } from "drizzle-orm";
import { getTableConfig, type PgTable } from "drizzle-orm/pg-core";
import { notifyEach } from "../../../core/notify.js";
import { execute, executeJson } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { LOCKED_RETRY, waitingAtMost } from "../../../db/sql/locks.js";
import { textArray } from "../../../db/sql/params.js";
import { exactly } from "../../../db/sql/planner.js";
import { eachHas } from "../../../each-has.js";
import type { Tables } from "../../../schema/tables.js";
import type { BeforeCompletion } from "../../../worker/hooks.js";
import { claimedAs } from "../storage/claimed.js";
import { wake } from "../storage/parking.js";
import { callHasEnded } from "./conditions.js";

const cascades = eachHas((jobs: PgTable) =>
  getTableConfig(jobs).foreignKeys.some((key) => key.onDelete === "cascade"),
);

export function reportsResults({ jobs }: Tables): boolean {
  return cascades(jobs);
}

/** The message name under which a call's results are saved. No message of the app's can start with a space. */
export function resultsName(call: string): string {
  return ` ${call}`;
}

export const reportResults: BeforeCompletion = {
  applies: ({ row, spec }) => reportsResults(spec.tables) && Boolean(claimedAs(row).caller),
  write(db, tables, completions, alone) {
    const { jobs, jobMessages, now } = tables;
    const given = completions.map(({ job, result }) => {
      const { caller, call } = claimedAs(job.row);
      return `[${job.id},${caller},${JSON.stringify(call)},${result ?? "null"}]`;
    });
    // A child that is already deleted leaves no mark, so this statement has to wake its caller.
    return executeJson(
      db,
      sql`
        with given as materialized (
          select (child ->> 0)::bigint as id, (child ->> 1)::bigint as caller, child ->> 2 as call,
            child -> 3 as result
          from unnest(${textArray(given)}::jsonb[]) as child
          ${alone ? sql`where ${waitingAtMost(LOCKED_RETRY)}` : undefined}
        ),
        heard as materialized (
          select given.* from given, lateral (
            select from ${jobs} where id = given.caller and status || '' <> 'completed' for key share
          ) as there
        ),
        reported as (
          insert into ${jobMessages} (job_id, name, data, bytes, sent_at, child_id)
          select caller, ${resultsName("")}::text || call, result, 0, ${now}, id from heard
        ),
        woken as (
          update ${jobs} as job set ${wake(tables, sql`job.dj_parked ? 'calls'`)}
          where id = any(array(
            select caller from heard as given
            where (select true from ${jobs} where id = given.id) is null
              and ${callHasEnded(tables, sql`given.caller`, sql`given.call`)}
          ))
          returning name
        )
        select json_build_object('toClaim', array(select distinct name from woken))::text as json,
          ${notifyEach(tables, sql`woken`)}`,
    );
  },
};

/** The saved results of this call's children, as JSON, by each child's id. */
export async function readResults(
  db: Handle,
  { jobMessages }: Tables,
  caller: number,
  call: string,
): Promise<Map<number, string>> {
  const rows = await execute<{ id: number; result: string }>(
    db,
    sql`
      select child_id::float8 as id, data::text as result from ${jobMessages} as message
      where ${exactly(sql`job_id`, sql`(select ${caller}::bigint)`)} and name = ${resultsName(call)}::text
      order by message.sent_at`,
  );
  return new Map(rows.map(({ id, result }) => [id, result]));
}
