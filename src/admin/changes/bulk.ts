// Applies an action to any number of jobs. It first selects the jobs' ids, and then changes them in
// batches that each commit on their own. So no lock is held for long, but an error can leave the
// change half done, and its message then says how far the change got.

import { and, type SQL, sql } from "drizzle-orm";
import { isOutage } from "../../db/query-error.js";
import { anyOf, millis } from "../../db/sql/params.js";
import { JobsError } from "../../errors.js";
import { fromOption, noSuchStep } from "../../features/workflows/retry-from.js";
import { checkFunction, checkKeys, invalid } from "../../options.js";
import type { RetryOptions } from "../../types/queue.js";
import type { Context } from "../context.js";
import { DONE } from "../diagnosis/explain.js";
import { type Recheck, stillMatches } from "../filters/conditions.js";
import { type Filter, readSelection } from "../filters/filter.js";
import { counted } from "../format.js";
import { readRow, readRows } from "../read.js";
import type { Action, BulkOptions, Left, Plan, Report, Selection } from "../types/index.js";
import { type Intent, RULES, rulesOf } from "./actions.js";
import { addTo, countChildren, selectJobs } from "./select-jobs.js";

/** Small enough that no batch holds its locks, or a connection, for long. */
const BATCH = 1_000;

/** A change in progress. It is plain data, so that the dashboard can store it between requests. */
export interface Work extends Intent {
  meant: Recheck;
  /** The database's clock when someone chose these jobs, in milliseconds since 1970. */
  chosenAt: number;
  /** The ids that are still to do, the next one last. */
  todo: number[];
  changed: number;
  left: Left;
}

/** What the selection has found. `more` is true if it stopped before the last matching job. */
export type Counted = Pick<Plan, "count" | "maxId" | "children" | "left"> & { more: boolean };

/**
 * Implements `admin.plan`: selects and counts the jobs now, and changes them when `run` is called.
 */
export async function plan(
  context: Context,
  action: Action,
  which: Selection,
  options: RetryOptions = {},
): Promise<Plan> {
  checkKeys("plan", options, ["from"]);
  const from = fromOption("plan", options.from);
  if (from !== undefined && action !== "retry")
    throw invalid("plan: the action", '"retry" if `from` is given', action);
  const { work, found } = await prepare(context, { action, from }, which);
  checkStepExists(work, found.count, found.left);
  const { more: _, ...counts } = found;
  return {
    ...counts,
    run: (options) => carryOut(context, work, options),
    report: (): Report => ({
      changed: work.changed,
      left: { ...work.left },
      remaining: work.todo.length,
    }),
  };
}

/** Selects the jobs for a change, and stops once it has `enough`. */
export async function prepare(
  context: Context,
  intent: Intent,
  which: Selection,
  enough: number = Number.POSITIVE_INFINITY,
): Promise<{ work: Work; found: Counted }> {
  const { action } = intent;
  if (!Object.hasOwn(RULES, action)) {
    throw invalid("plan: the action", `one of ${Object.keys(RULES).join(", ")}`, action);
  }
  const { work, filter } = await begin(context, intent, which);
  const found: Counted = { count: 0, maxId: 0, children: 0, left: {}, more: false };
  let missing = new Set(filter.ids).size;
  for await (const { ids, callers, left, matched, isLast } of selectJobs(context, intent, filter)) {
    for (const id of ids) work.todo.push(id);
    found.children += await countChildren(context, intent, callers);
    addTo(found.left, left);
    missing -= matched;
    found.more = !isLast;
    if (work.todo.length >= enough) break;
  }
  addTo(found.left, { missing });
  found.count = work.todo.reverse().length;
  found.maxId = Math.max(work.todo[0] ?? 0, work.todo.at(-1) ?? 0);
  return { work, found };
}

/**
 * Selects and changes jobs in one go. No count has been promised to anyone, so it selects one chunk
 * at a time, which keeps its memory bounded.
 */
export async function change(
  context: Context,
  action: Action,
  which: Selection,
  options: BulkOptions & RetryOptions = {},
): Promise<number> {
  checkOptions(action, options, action === "retry" ? ["from"] : []);
  const from = fromOption(action, options.from);
  const { work, filter } = await begin(context, { action, from }, which);
  let selected = 0;
  try {
    for await (const { ids, left } of selectJobs(context, work, filter)) {
      selected += ids.length;
      addTo(work.left, left);
      work.todo = ids.reverse();
      await inBatches(context, work, options);
      if (options.signal?.aborted) break;
    }
  } catch (error) {
    throw withCount(error, action, work.changed);
  }
  if (!options.signal?.aborted) checkStepExists(work, selected, work.left);
  return work.changed;
}

/** A step that none of the matching jobs has is most likely misspelt. */
function checkStepExists({ from }: Intent, selected: number, { noStep, keyTaken }: Left): void {
  if (from !== undefined && selected === 0 && noStep && !keyTaken) throw noSuchStep(from);
}

/** Continues `work`, and returns how many more jobs it has changed. */
export async function carryOut(
  context: Context,
  work: Work,
  options: BulkOptions = {},
): Promise<number> {
  checkOptions(work.action, options);
  return inBatches(context, work, options).catch((error) => {
    throw withCount(error, work.action, work.changed);
  });
}

function checkOptions(action: Action, options: BulkOptions, others: string[] = []): void {
  checkKeys(action, options, ["onProgress", "signal", ...others]);
  if (options.onProgress !== undefined) checkFunction(`${action}: onProgress`, options.onProgress);
}

/**
 * Starts a change. The filter that it returns leaves out jobs that are enqueued from now on, or the
 * change might never end.
 */
async function begin(
  context: Context,
  intent: Intent,
  which: Selection,
): Promise<{ work: Work; filter: Filter }> {
  const { db, tables } = context;
  const filter = readSelection(context, intent.action, which);
  const { now, newest } = await readRow<{ now: number; newest: number }>(
    db,
    sql`select ${millis(tables.now)} as now, coalesce(max(id), 0) as newest from ${tables.jobs}`,
  );
  const { statuses, pending, message, olderThan, maxId = newest } = filter;
  const meant = { statuses, pending, message, olderThan };
  return {
    work: { ...intent, meant, chosenAt: now, todo: [], changed: 0, left: {} },
    filter: { ...filter, maxId },
  };
}

async function inBatches(
  context: Context,
  work: Work,
  { onProgress, signal }: BulkOptions,
): Promise<number> {
  let total = 0;
  while (work.todo.length > 0 && !signal?.aborted) {
    const ids = work.todo.splice(-BATCH);
    const batch = batchOf(context, work, ids);
    const changed = await rulesOf(work)
      .apply(context.db, context.tables, batch)
      .catch((error) => {
        work.todo.push(...ids);
        throw error;
      });
    work.changed += changed;
    total += changed;
    onProgress?.(work.changed);
    if (changed < ids.length)
      addTo(work.left, await whyLeft(context, work, batch, ids.length - changed));
  }
  return total;
}

/**
 * The condition for one batch: these ids, if they still match what the user chose. `coalesce` hides
 * the second part from the planner, so that it looks the jobs up by id.
 */
function batchOf({ tables }: Context, { action, meant, chosenAt }: Work, ids: number[]): SQL {
  const isStillWanted = and(
    stillMatches(tables, meant),
    RULES[action].asChosen?.(tables, chosenAt),
  );
  return sql`id = ${anyOf(ids)} and coalesce(${isStillWanted}, false)`;
}

/** Finds out why `count` jobs of a batch were not changed. */
async function whyLeft(
  { db, tables }: Context,
  work: Work,
  batch: SQL,
  count: number,
): Promise<Left> {
  const obstacle = rulesOf(work).obstacle?.(tables);
  if (!obstacle) return { movedOn: count };
  const rows = await readRows<{ reason: keyof Left | null }>(
    db,
    sql`select ${obstacle} as reason from ${tables.jobs} as job where ${batch}`,
  );
  const reasons = rows.flatMap(({ reason }) => reason ?? []).slice(0, count);
  const left: Left = { movedOn: count - reasons.length };
  for (const reason of reasons) addTo(left, { [reason]: 1 });
  return left;
}

/** Adds to an error how many jobs were changed before it, because those batches have committed. */
export function withCount(error: unknown, action: Action, changed: number): unknown {
  if (!(error instanceof JobsError) || changed === 0) return error;
  const doubt = isOutage(error) ? ", and perhaps those of the batch under way" : "";
  const message = `${DONE[action]} ${counted(changed)}${doubt}, then stopped. ${error.message}`;
  return new JobsError(error.code, message, { cause: error.cause });
}
