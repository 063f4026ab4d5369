// A completion lets through what it can in the same statement. A job's successors are the waiting jobs that
// only it was holding up, such as the next job of its `fifoKey` or its only child. Each becomes pending, or
// is claimed at once if the worker asks for that. A chain then takes one commit for each link, and not four.
// A parked workflow is the successor of its last child in the same way, and is made due.
//
// This is only ever a shortcut. A job whose successor is locked or not in sight leaves its mark as usual,
// and the review of that mark does the same work: see marks.ts.
import { type SQL, sql } from "drizzle-orm";
import type { Handle } from "../../db/handle.js";
import { builtOnce, type Input } from "../../db/sql/built-once.js";
import { andAlso, plus } from "../../db/sql/params.js";
import { among } from "../../db/sql/planner.js";
import { BY_ADDRESS, startAttempts, termsOf } from "../claim/claim.js";
import { inStartOrder } from "../claim/claimed-row.js";
import { hasDueJob } from "../claim/ready.js";
import type { Spec, Successors, TablesAndFeatures } from "../hooks.js";
import { notPaused } from "../manage/pause.js";
import { makePending, markOn } from "../review/marks.js";
import type { ClaimedRow, LeasedJob, Terms } from "../types.js";
import { type FenceOptions, fencedChange, optionsOf, runFenced, type Written } from "./fence.js";
import { type Completion, completion } from "./settle.js";

/** What a feature's query has to give for each successor, which it names `job`. */
export const SUCCESSOR_COLUMNS: SQL = sql`
  job.ctid as address, job.id, job.name, job.priority, job.run_at, job.lost_workers`;

/**
 * A completion claims a successor only if no other job of the name has been due for this many milliseconds. With
 * 0, a successor that another completion has just left pending would count, and in a busy queue no completion
 * would claim.
 */
const MOMENT = 100;

/** CTEs run in no set order. Reading `changed` makes the completion come first, as a unique index may need. */
const AFTER_COMPLETION: SQL = sql`(select count(*) from changed) > 0`;

interface Request {
  tables: TablesAndFeatures;
  batch: readonly (LeasedJob & Completion)[];
  /** The kinds of successor that these jobs may have, in the order of their features. */
  kinds: readonly Successors[];
  /** Given in order to claim the successors that have this name. */
  claim?: { spec: Spec; terms: Terms } | undefined;
  options?: FenceOptions | undefined;
}

export async function completeAndFree(
  db: Handle,
  request: Request,
): Promise<Written & { rows: ClaimedRow[] }> {
  const { rows = [], ...written } = await runFenced(db, statement(request), request.batch);
  return { ...written, rows: inStartOrder(rows as ClaimedRow[]) };
}

const statement = builtOnce<Request>((tables, input) => {
  const searchOf = new Map(
    tables.features.flatMap((feature) => {
      const { successors } = feature;
      return successors && input.decide(({ kinds }) => kinds.includes(successors))
        ? [[feature, { ...successors.search(tables), wake: successors.wake?.(tables) }] as const]
        : [];
    }),
  );
  const searches = [...searchOf.values()];
  const waiting = searches.filter(({ wake }) => !wake);
  const before = searches.flatMap(({ ctes }) => ctes);
  const after: SQL[] = [];
  const changes = searches.flatMap(({ wake, locked }) => (wake ? { set: wake, rows: locked } : []));
  const claims = waiting.length > 0 && input.decide(({ claim }) => claim !== undefined);

  if (waiting.length > 0) {
    const found = waiting.map(
      ({ locked }) => sql`select address, id, name, priority, run_at, lost_workers from ${locked}`,
    );
    before.push(sql`successors as materialized (${sql.join(found, sql` union all `)})`);
    const alsoSet = waiting.flatMap(({ set }) => set ?? []);
    if (claims)
      after.push(...claimCtes(input.at("claim") as Input<NonNullable<Request["claim"]>>, alsoSet));
    const unclaimed = sql`where not ${among(sql`id`, sql`select id from claimed`)}`;
    changes.push({
      set: sql`${makePending(tables)} ${andAlso(alsoSet)}`,
      rows: sql`successors ${claims ? unclaimed : undefined}`,
    });
  }

  const freed = changes.map(({ set, rows }, place) => {
    const cte = sql.raw(`freed_${place}`);
    after.push(sql`${cte} as (
      update ${tables.jobs} as job set ${set}
      where job.ctid = any(array(select address from ${rows})) and ${AFTER_COMPLETION}
      returning job.name
    )`);
    return sql`select name from ${cte}`;
  });

  const batch = input.at("batch");
  const mark = markOn(tables, "complete", (feature) => searchOf.get(feature)?.hasFreed);
  const change = {
    ...completion(tables, batch, mark),
    before,
    after,
    nowPending: sql`(${sql.join(freed, sql` union all `)}) as freed`,
    ...(claims && { rows: sql`started` }),
  };
  return fencedChange(tables, batch, change, optionsOf(input.at("options")));
});

/** It never overtakes a higher priority, and claims nothing once another job of the name has been due for a moment. */
function claimCtes(claim: Input<{ spec: Spec; terms: Terms }>, freeing: SQL[]): SQL[] {
  const spec = claim.fixed("spec");
  const { tables } = spec;
  const name = sql`(select ${spec.name}::text)`;
  const alsoSet = [sql`run_at = ${tables.now}, to_review = null`, ...freeing];
  return [
    sql`claimed as materialized (
      select id, address from successors
      where name = ${name} and run_at <= ${tables.now} and lost_workers = 0
        and priority >= 0 and not ${hasDueJob(tables, name, plus(tables.now, -MOMENT))}
        and ${notPaused(tables, name)} and ${AFTER_COMPLETION}
    )`,
    sql`started as (${startAttempts(spec, termsOf(claim.at("terms")), BY_ADDRESS, alsoSet)})`,
  ];
}
