// The follow-up job of a cancel has `cancelledIn` among its options, which is its parent's `attempt` at that
// moment.
import { type SQL, sql } from "drizzle-orm";
import type { AfterCancel, TablesAndFeatures } from "../../core/hooks.js";
import { execute, executeJson } from "../../db/execute.js";
import { anyOf } from "../../db/sql/params.js";
import { FEW_PARENTS } from "../../schema/indexes.js";
import { followUpsByName, insertFollowUps } from "./follow-ups.js";

/**
 * A job's `onCancelled`: from its definition if this process has that, or else as its enqueue stored it. `row`
 * qualifies the columns.
 */
function followUpOf(tables: TablesAndFeatures, row: SQL = sql``): SQL {
  const byName = followUpsByName(tables, "onCancelled");
  return sql`coalesce(${byName && sql`${byName} -> ${row}name,`} ${row}dj_options -> 'onCancelled')`;
}

export const afterCancel: AfterCancel = {
  isDefined: ({ specs }) => [...specs.values()].some(({ onCancelled }) => onCancelled),
  hasFollowUp: (tables) => sql`(${followUpOf(tables)} is not null)`,
  isFollowUp: sql`(dj_options -> 'cancelledIn' is not null)`,
  followed: sql`depends_on[1]`,

  insert(db, tables, ended, onLock) {
    const followUp = followUpOf(tables, sql`job.`);
    const options = sql`jsonb_build_object('cancelledIn', job.attempt)`;
    return insertFollowUps(db, tables, { ended, followUp, options }, onLock);
  },

  // The follow-up jobs of earlier cancels stay, since a running job's `attempt` is higher than it was at any of
  // those.
  async withdraw(db, { jobs }, ids) {
    const followUps = await executeJson<number[]>(
      db,
      sql`
        select to_json(array(
          select follow_up.id from ${jobs} as job,
          lateral (
            select id from ${jobs}
            where ${FEW_PARENTS} and depends_on @> array[job.id] and depends_on && array[job.id]
              and dj_options -> 'cancelledIn' = to_jsonb(job.attempt)
            offset 0
          ) as follow_up
          where job.id = ${anyOf(ids)} and job.status || '' <> 'cancelled'
        ))::text as json`,
    );
    // The DELETE is sent only if needed, so that a role which never meets a follow-up job needs no grant for it.
    if (followUps.length > 0)
      await execute(db, sql`delete from ${jobs} where id = ${anyOf(followUps)}`);
  },
};
