import { type SQL, sql } from "drizzle-orm";
import { cancel } from "../core/cancel.js";
import { retry } from "../core/retry.js";
import type { Handle } from "../db/handle.js";
import { array } from "../db/params.js";
import { checkFunction, checkKeys, invalid } from "../options.js";
import type { Tables } from "../schema/tables.js";
import { JOB_STATUSES } from "../schema/types.js";
import type { Context } from "./context.js";
import { explainBadValue, readSelection } from "./filter.js";
import { countEligible, newestId, nextBatch } from "./sql/bulk.js";
import { deleteJobs } from "./sql/delete.js";
import { type Filter, hasStatus } from "./sql/filter.js";
import { runNow } from "./sql/run-now.js";
import type { Action, BulkOptions, Plan, Selection } from "./types.js";

/** Small enough that no batch holds its locks, or a connection, for long. */
const BATCH = 1_000;

const STATEMENTS: Record<Action, (db: Handle, tables: Tables, which: SQL) => Promise<number>> = {
  retry,
  cancel,
  runNow,
  delete: deleteJobs,
};

export async function plan(context: Context, action: Action, which: Selection): Promise<Plan> {
  if (!Object.hasOwn(STATEMENTS, action)) {
    throw invalid("plan: the action", `one of ${Object.keys(STATEMENTS).join(", ")}`, action);
  }
  const filter = readSelection(context, action, which);
  const { count, maxId } = await countEligible(context.db, context.tables, action, filter).catch(
    explainBadValue(action),
  );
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
  // Without an end, it could chase new jobs for ever.
  const maxId = filter.maxId ?? (await newestId(context.db, context.tables));
  return inBatches(context, action, { ...filter, maxId }, options);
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

  // A job may have moved on between the two statements of its batch. `num_nonnulls`, because
  // `is not null` would draw the planner to the finished index.
  const unchanged = sql`${hasStatus(filter.statuses ?? JOB_STATUSES)}
    ${filter.olderThan === undefined ? undefined : sql`and num_nonnulls(finished_at) = 1`}`;
  let changed = 0;
  let last: number | undefined;
  while (!signal?.aborted) {
    const ids = await nextBatch(db, tables, { action, filter, last, size: BATCH }).catch(
      explainBadValue(action),
    );
    if (ids.length === 0) break;
    const batch = sql`id = any(${array("bigint", ids)}::bigint[]) and ${unchanged}`;
    changed += await STATEMENTS[action](db, tables, batch);
    onProgress?.(changed);
    if (ids.length < BATCH) break;
    last = ids.at(-1);
  }
  return changed;
}
