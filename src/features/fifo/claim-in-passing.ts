// For quick jobs, the statement that passes a key on also claims the job that gets it. That saves each
// job a write and a round trip: 1,000 lines move about 1.4 times as fast. It never overtakes a higher
// priority, and stops claiming once any other job of the name has been due for a moment.
import { sql } from "drizzle-orm";
import { BY_ADDRESS, startAttempts } from "../../core/claim.js";
import { inStartOrder } from "../../core/claimed-row.js";
import { throughFence } from "../../core/fence.js";
import { notPaused } from "../../core/pause.js";
import { hasDueJob } from "../../core/ready.js";
import type { ClaimedRow } from "../../core/types.js";
import { plus } from "../../db/params.js";
import { among } from "../../db/planner.js";
import type { CompleteAndClaim } from "../../worker/seams.js";
import { AFTER_COMPLETION, passingKeys, TAKE_KEY } from "./pass-key.js";

/**
 * A successor may overtake jobs that have been due for fewer milliseconds than this. At 0, one that was
 * left pending would count as such a job, and keep all the others from being claimed here.
 */
const MOMENT = 100;

export const completeAndClaimNext: CompleteAndClaim = async (db, spec, batch, terms) => {
  const { tables } = spec;
  const name = sql`(select ${spec.name}::text)`;
  const claimed = sql`claimed as materialized (
    select id, address from successors
    where name = ${name} and run_at <= ${tables.now} and lost_workers = 0
      and priority >= 0 and not ${hasDueJob(tables, name, plus(tables.now, -MOMENT))}
      and ${notPaused(tables, name)} and ${AFTER_COMPLETION}
  )`;
  const started = sql`started as (${startAttempts(spec, terms, BY_ADDRESS, [sql`run_at = ${tables.now}`, TAKE_KEY])})`;

  const passing = passingKeys(
    tables,
    batch,
    sql`not ${among(sql`id`, sql`select id from claimed`)}`,
  );
  const { rows = [], ...written } = await throughFence(db, tables, batch, {
    ...passing,
    after: [claimed, started, ...(passing.after ?? [])],
    rows: sql`started`,
  });
  return { ...written, rows: inStartOrder(rows as ClaimedRow[]) };
};
