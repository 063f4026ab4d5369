// The follow-up job of a cancel has `cancelledIn` among its options, which is its parent's `attempt` at that
// moment.
import { sql } from "drizzle-orm";
import type { AfterCancel, TablesAndFeatures } from "../../core/hooks.js";
import { execute, executeJson } from "../../db/execute.js";
import { mapped } from "../../db/sql/built-once.js";
import { anyOf, textArray } from "../../db/sql/params.js";
import { FEW_PARENTS } from "../../schema/indexes.js";
import { followUpsByName, insertFollowUps } from "./follow-ups.js";

function namesWithOnCancelled({ specs }: TablesAndFeatures): string[] {
  return [...specs.values()].flatMap(({ name, onCancelled }) => (onCancelled ? [name] : []));
}

export const afterCancel: AfterCancel = {
  isDefined: (tables) => namesWithOnCancelled(tables).length > 0,
  hasFollowUp: (tables) =>
    sql`(name = any(${textArray(mapped(tables, namesWithOnCancelled))}::text[]) or dj_options -> 'onCancelled' is not null)`,
  isFollowUp: sql`(dj_options -> 'cancelledIn' is not null)`,
  followed: sql`depends_on[1]`,

  insert(db, tables, ended, onLock) {
    // A job's `onCancelled` comes from its definition if this process has that, or else as its enqueue stored it.
    const byName = followUpsByName(tables, "onCancelled");
    const followUp = sql`coalesce(${byName && sql`${byName} -> job.name,`} job.dj_options -> 'onCancelled')`;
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
