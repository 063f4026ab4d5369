// Gives a FIFO key to the first job that waits for it, whenever no completion has passed the key on.

import { type SQL, sql } from "drizzle-orm";
import { look } from "../../core/review/look.js";
import { heldBackByOthers, makePending } from "../../core/review/marks.js";
import { markStranded, type Sweep } from "../../core/review/sweep.js";
import type { Review } from "../../core/seams.js";
import { isTransaction } from "../../db/handle.js";
import { sqlState, UNIQUE_VIOLATION } from "../../db/query-error.js";
import { among } from "../../db/sql/planner.js";
import type { Tables } from "../../schema/tables.js";
import { firstInLine, HAS_FIFO_KEY, holderOf, TAKE_KEY } from "./line.js";

/** For the key of each marked job: if no job holds it, frees the first that waits for it. */
export const reviewKeys: Review = {
  concerns: HAS_FIFO_KEY,
  async run(db, tables, ids) {
    const { jobs } = tables;
    const mayGo = sql`status || '' = 'waiting' and not ${heldBackByOthers(tables, HAS_FIFO_KEY)}`;
    const ctes = sql`
      lines as materialized (
        select key, (${holderOf(jobs, sql`line.key`)}) as holder
        from (select distinct fifo_key as key from marked) as line
      ),
      to_free as materialized (
        select line.key, first.id
        from lines as line, lateral (${firstInLine(jobs, sql`line.key`)}) as first
        where line.holder is null and (select ${mayGo} from ${jobs} where ctid = first.address)
      ),
      locked as materialized (
        select to_free.*
        from to_free,
        lateral (select from ${jobs} where id = to_free.id and ${mayGo} for no key update skip locked) as job
      ),
      done as materialized (
        select id from marked
        where not ${among(sql`fifo_key`, sql`select key from to_free except select key from locked`)}
          and not ${mayBeOvertaken(tables)}
      ),
      changed as (
        update ${jobs} as job set ${makePending(tables)}, ${TAKE_KEY}
        where job.id = any(array(select id from locked))
        returning job.name, true as freed
      )`;
    try {
      return await look(db, tables, ids, { ctes });
    } catch (error) {
      // Two workers chose different jobs of one key, and the unique index let only the first through.
      const lostRace = sqlState(error) === UNIQUE_VIOLATION && !isTransaction(db);
      if (lostRace) return { toClaim: [], toReview: [], postponed: ids };
      throw error;
    }
  },
};

/**
 * During a deploy, a worker of 0.2.0 may be passing the key on, which shows in `dj_fifo_turn`. Such a worker looks
 * only at higher ids unless some job of the key has a mark. So a job that was retried or committed late, and has a
 * lower id, keeps its mark until it gets the key.
 */
function mayBeOvertaken({ jobs }: Tables): SQL {
  const keys = sql`select key from lines where (select dj_fifo_turn > 0 from ${jobs} where id = lines.holder)`;
  return sql`(status = 'waiting' and ${among(sql`fifo_key`, keys)} and id < (${holderOf(jobs, sql`marked.fifo_key`)}))`;
}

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
