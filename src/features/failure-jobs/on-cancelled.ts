// The follower of a cancel has `cancelledIn` among its options: its parent's `attempt` at that moment.
import { type SQL, sql } from "drizzle-orm";
import type { AfterCancel, TablesAndFeatures } from "../../core/seams.js";
import { execute, executeJson } from "../../db/execute.js";
import { anyOf } from "../../db/sql/params.js";
import { FEW_PARENTS } from "../../schema/indexes.js";
import { followersByName, insertFollowers } from "./followers.js";

/** A definition in this process comes before what the job's enqueue has stored. `row` qualifies the columns. */
function followerOf(tables: TablesAndFeatures, row: SQL = sql``): SQL {
  const byName = followersByName(tables, "onCancelled");
  return sql`coalesce(${byName && sql`${byName} -> ${row}name,`} ${row}dj_options -> 'onCancelled')`;
}

export const afterCancel: AfterCancel = {
  isDefined: ({ specs }) => [...specs.values()].some(({ onCancelled }) => onCancelled),
  hasFollower: (tables) => sql`(${followerOf(tables)} is not null)`,
  isFollower: sql`(dj_options -> 'cancelledIn' is not null)`,
  followed: sql`depends_on[1]`,

  insert(db, tables, ended, onLock) {
    const follower = followerOf(tables, sql`job.`);
    const options = sql`jsonb_build_object('cancelledIn', job.attempt)`;
    return insertFollowers(db, tables, { ended, follower, options }, onLock);
  },

  // A running job's `attempt` is above what it was at any earlier cancel, whose followers therefore stay.
  async withdraw(db, { jobs }, ids) {
    const followers = await executeJson<number[]>(
      db,
      sql`
        select to_json(array(
          select follower.id from ${jobs} as job,
          lateral (
            select id from ${jobs}
            where ${FEW_PARENTS} and depends_on @> array[job.id] and depends_on && array[job.id]
              and dj_options -> 'cancelledIn' = to_jsonb(job.attempt)
            offset 0
          ) as follower
          where job.id = ${anyOf(ids)} and job.status || '' <> 'cancelled'
        ))::text as json`,
    );
    // A role that never meets a follower needs no DELETE grant.
    if (followers.length > 0)
      await execute(db, sql`delete from ${jobs} where id = ${anyOf(followers)}`);
  },
};
