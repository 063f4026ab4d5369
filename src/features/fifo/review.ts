// Gives a FIFO key to the first job that waits for it, whenever no completion has passed the key on.

import { type SQL, sql } from "drizzle-orm";
import { OLD_TOKEN } from "../../core/claim/token.js";
import type { Review } from "../../core/hooks.js";
import { look } from "../../core/review/look.js";
import { heldBackByOthers, makePending } from "../../core/review/marks.js";
import { markStranded, type Sweep } from "../../core/review/sweep.js";
import { isTransaction } from "../../db/handle.js";
import { sqlState, UNIQUE_VIOLATION } from "../../db/query-error.js";
import { among } from "../../db/sql/planner.js";
import { HOLDS_FIFO_KEY } from "../../schema/indexes.js";
import { firstInLine, HAS_FIFO_KEY, holderOf, RESET_TURN } from "./line.js";

/**
 * This matters only during a deploy. It is true of a holder whose key a worker of 0.2.0 may pass on. If
 * `dj_fifo_turn` is above 0, such a worker looks only at higher ids, and would overtake a job that was retried or
 * committed late. So when a marked job is first in line, the review sets the holder's turn to 0. A completion that
 * is already under way then finds the row changed, misses its fence, and is tried again.
 */
const MAY_OVERTAKE: SQL = sql`(dj_fifo_turn > 0 or status = 'processing' and ${OLD_TOKEN})`;

/** For the key of each marked job: if no job holds it, frees the first that waits for it. */
export const reviewKeys: Review = {
  concerns: HAS_FIFO_KEY,
  async run(db, tables, ids) {
    try {
      return await passKeysOn(db, tables, ids);
    } catch (error) {
      // Two workers chose different jobs of one key, and the unique index let only the first through.
      const lostRace = sqlState(error) === UNIQUE_VIOLATION && !isTransaction(db);
      if (lostRace) return { toClaim: [], toReview: [], postponed: ids };
      throw error;
    }
  },
};

const passKeysOn = look((tables) => {
  const { jobs } = tables;
  const mayGo = sql`status || '' = 'waiting' and not ${heldBackByOthers(tables, HAS_FIFO_KEY)}`;
  const ctes = sql`
    lines as materialized (
      select line.key, first.id as first, first.address, (${holderOf(jobs, sql`line.key`)}) as holder
      from (select distinct fifo_key as key from marked) as line,
      lateral (${firstInLine(jobs, sql`line.key`)}) as first
    ),
    to_change as materialized (
      select key, first as id, true as free from lines
      where holder is null and (select ${mayGo} from ${jobs} where ctid = lines.address)
      union all
      select key, holder, false from lines
      where ${among(sql`first`, sql`select id from marked`)}
        and (select ${MAY_OVERTAKE} from ${jobs} where id = lines.holder)
    ),
    locked as materialized (
      select to_change.*
      from to_change,
      lateral (
        select from ${jobs}
        where id = to_change.id and case when to_change.free then ${mayGo} else ${HOLDS_FIFO_KEY} end
        for no key update skip locked
      ) as job
    ),
    done as materialized (
      select id from marked
      where not ${among(sql`fifo_key`, sql`select key from to_change except select key from locked`)}
    ),
    changed as (
      update ${jobs} as job set ${makePending(tables, sql`(job.status = 'waiting')`)}, ${RESET_TURN}
      where job.id = any(array(select id from locked))
      returning job.name, ${among(sql`job.id`, sql`select id from locked where free`)} as freed
    )`;
  return { ctes };
});

/** Marks the first waiting job of each key that no job holds, as after the holder's row was deleted. */
export const markStrandedKeys: Sweep = (db, tables, after = "") => {
  const { jobs } = tables;
  return markStranded(db, tables, {
    values: {
      from: sql`${jobs}`,
      where: sql`status = 'waiting' and ${HAS_FIFO_KEY}`,
      column: sql`fifo_key`,
      after: sql`${after}::text`,
    },
    stranded: sql`
      select first.id
      from batch, lateral (${firstInLine(jobs, sql`batch.value`)}) as first
      where (${holderOf(jobs, sql`batch.value`)}) is null
        and (select not ${heldBackByOthers(tables, HAS_FIFO_KEY)} from ${jobs} where ctid = first.address)`,
  });
};
