import { type SQL, sql } from "drizzle-orm";
import {
  type ClaimedRow,
  type ClaimTerms,
  inStartOrder,
  type Share,
  startAttempts,
} from "../../core/claim.js";
import {
  type Completed,
  type Completion,
  completeHeld,
  listCompleted,
  placesOf,
} from "../../core/complete.js";
import { heldByClaim } from "../../core/fence.js";
import { wakeWorkers } from "../../core/notify.js";
import { notPaused } from "../../core/pause.js";
import { REVIEW_ON_COMPLETION } from "../../core/review.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb } from "../../db/params.js";
import { among, exactly, NO_SORT } from "../../db/planner.js";
import type { Tables } from "../../schema/tables.js";
import type { Review } from "../../schema/types.js";

export interface PassedKeys {
  /** The places in the batch of the jobs whose lease still held. */
  accepted: number[];
  /** The successors that were claimed, in the order they should start. */
  claimed: ClaimedRow[];
  /** The names of the successors that became pending instead. */
  freed: string[];
  /** The reviews that are left to do. */
  marks: Review[];
}

interface Summary extends Pick<PassedKeys, "freed" | "marks"> {
  completed: Completed;
}

/**
 * Completes jobs that have a `fifoKey`. Where the next job in line is in sight and can be locked,
 * the key passes straight to it. Otherwise a review does that.
 *
 * As many of those successors as `shares` asks for are claimed on the way, which saves each a
 * write and a round trip.
 */
export async function completeAndPassKeys(
  db: Handle,
  tables: Tables,
  batch: readonly Completion[],
  shares: Pick<Share, "name" | "size">[],
  terms: ClaimTerms,
): Promise<PassedKeys> {
  const { jobs, now } = tables;
  const mark = sql`case when job.awaited or not ${among(sql`job.fifo_key`, sql`select fifo_key from successors`)}
    then ${REVIEW_ON_COMPLETION} end`;
  const takeTurn = sql`run_at = greatest(job.run_at, ${now}), to_review = null`;
  const ahead = shares.map(({ name }) => name);

  // `passed` reads `completed`, so each key is let go before it is taken again.
  // The join matches nothing, which gives the claimed jobs and one more row for the summary.
  const rows = await execute<ClaimedRow & { json: string | null }>(
    db,
    sql`
      with held as materialized (${heldByClaim(jobs, batch)}),
      ${lockSuccessors(tables)},
      completed as (${completeHeld(tables, batch, mark)}),
      passed as materialized (
        select * from successors where ${among(sql`fifo_key`, sql`select fifo_key from completed`)}
      ),
      claimed as materialized (
        select successor.address
        from jsonb_to_recordset(${jsonb(shares)}) as share(name text, size int),
        lateral (
          select address from passed where name = share.name and run_at <= ${now} limit share.size
        ) as successor
        where ${notPaused(tables, sql`share.name`)}
      ),
      started as (${startAttempts(tables, terms, ahead, takeTurn)}),
      freed as (
        update ${jobs} as job
        set status = 'pending', ${takeTurn}
        where job.ctid = any(array(select address from passed except select address from claimed))
        returning job.name
      )
      select *
      from started
      full join (
        select ${wakeWorkers(tables, sql`freed`)} as woken, json_build_object(
          'completed', ${listCompleted(batch)},
          'freed', array(select distinct name from freed),
          'marks', array(select distinct to_review from completed where to_review is not null)
        )::text as json
      ) as summary on false`,
  );

  const summary = rows.find((row) => row.json !== null)?.json as string;
  const { completed, freed, marks }: Summary = JSON.parse(summary);
  const claimed = inStartOrder(rows.filter((row) => row.json === null));
  return { accepted: placesOf(batch, completed), claimed, freed, marks };
}

/**
 * CTEs that end in `successors`: the first waiting job of each key in `held`, locked. A job that has
 * changed since the statement began has a new address, which no update here could reach.
 * Older Postgres releases follow it there and lock it all the same, hence the last step.
 */
function lockSuccessors({ jobs }: Tables): SQL {
  return sql`
    seen as materialized (
      select first.address
      from held,
      lateral (
        select job.ctid as address
        from ${jobs} as job, ${NO_SORT}
        where job.status = 'waiting' and ${exactly(sql`job.fifo_key`, sql`held.fifo_key`)}
        order by job.fifo_key, job.id
        limit 1
      ) as first
    ),
    locked as materialized (
      select job.ctid as address, job.name, job.fifo_key, job.run_at
      from ${jobs} as job
      where job.ctid = any(array(select address from seen)) and job.blocked_by is null
      for no key update skip locked
    ),
    successors as materialized (
      select * from locked where ${among(sql`address`, sql`select address from seen`)}
    )`;
}
