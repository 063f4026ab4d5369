// Applies an action to any number of jobs, in batches that each commit on their own.
import { type SQL, sql } from "drizzle-orm";
import type { Store } from "../core/seams.js";
import { array } from "../db/params.js";
import { checkFunction, checkKeys, invalid } from "../options.js";
import { JOB_STATUSES } from "../schema/types.js";
import { APPLY, ELIGIBLE } from "./actions.js";
import { hasStatus, matches } from "./conditions.js";
import type { Context } from "./context.js";
import { explainBadValue, type Filter, readSelection } from "./filter.js";
import { readRow } from "./read.js";
import type { Action, BulkOptions, Plan, Selection } from "./types.js";

/** Small enough that no batch holds its locks, or a connection, for long. */
const BATCH = 1_000;

export async function plan(context: Context, action: Action, which: Selection): Promise<Plan> {
  if (!Object.hasOwn(APPLY, action)) {
    throw invalid("plan: the action", `one of ${Object.keys(APPLY).join(", ")}`, action);
  }
  const filter = readSelection(context, action, which);
  const { count, maxId } = await readRow<Omit<Plan, "run">>(
    context.db,
    sql`select count(*), coalesce(max(job.id), 0) as "maxId"
      ${fromEligible(context.tables, action, filter)}`,
  ).catch(explainBadValue(action));
  return {
    count,
    maxId,
    run: (options) => inBatches(context, action, { ...filter, maxId }, options),
  };
}

export async function change(
  context: Context,
  action: Action,
  which: Selection,
  options?: BulkOptions,
): Promise<number> {
  const filter = readSelection(context, action, which);
  // Jobs enqueued from now on are left alone, or the change might never end.
  const newest = sql`select coalesce(max(id), 0) as id from ${context.tables.jobs}`;
  filter.maxId ??= (await readRow<{ id: number }>(context.db, newest)).id;
  return inBatches(context, action, filter, options);
}

async function inBatches(
  { db, tables }: Context,
  action: Action,
  filter: Filter,
  options: BulkOptions = {},
): Promise<number> {
  checkKeys(action, options, ["onProgress", "signal"]);
  const { onProgress, signal } = options;
  if (onProgress !== undefined) checkFunction(`${action}: onProgress`, onProgress);

  // Cancelling the first job of a `fifoKey` would let the next one run, so cancels go newest first.
  const [beyond, direction] = action === "cancel" ? [sql`<`, sql`desc`] : [sql`>`, sql`asc`];
  // One statement finds a batch and another changes it, so the second checks the status again.
  // `num_nonnulls` means `is not null`, but does not lead the planner to the finished index.
  const stillMatches = sql`${hasStatus(filter.statuses ?? JOB_STATUSES)}
    ${filter.olderThan === undefined ? undefined : sql`and num_nonnulls(finished_at) = 1`}`;
  let changed = 0;
  let last: number | undefined;
  while (!signal?.aborted) {
    const { ids } = await readRow<{ ids: number[] }>(
      db,
      sql`select array(
        select job.id ${fromEligible(tables, action, filter)}
          ${last === undefined ? undefined : sql`and job.id ${beyond} ${last}::bigint`}
        order by job.id ${direction}
        limit ${BATCH}::int
      ) as ids`,
    ).catch(explainBadValue(action));
    if (ids.length === 0) break;
    const batch = sql`id = any(${array("bigint", ids)}::bigint[]) and ${stillMatches}`;
    changed += await APPLY[action](db, tables, batch);
    onProgress?.(changed);
    if (ids.length < BATCH) break;
    last = ids.at(-1);
  }
  return changed;
}

function fromEligible(tables: Store, action: Action, filter: Filter): SQL {
  const chosen = sql`${matches(tables, filter)} and ${ELIGIBLE[action](tables)}`;
  // A child that was cancelled a batch earlier would wake its caller. So it goes with that, uncounted.
  const callerIsChosen = sql`(
    select true from (select job.dj_caller as id) as caller, ${tables.jobs} as job
    where job.id = caller.id and ${chosen}
  )`;
  const alone =
    action === "cancel" ? sql`and (job.dj_caller is null or ${callerIsChosen} is null)` : undefined;
  return sql`from ${tables.jobs} as job where ${chosen} ${alone}`;
}
