// Selects the jobs for a change, and fixes the selection as a list of ids. A job that comes to
// match the filter later is not changed, so the user gets what was counted and confirmed.
import { type SQL, sql } from "drizzle-orm";
import { mayHaveChildren, spreadsTo } from "../../core/hooks.js";
import { array } from "../../db/sql/params.js";
import type { Context } from "../context.js";
import { type Chain, lastError } from "../failures/last-error.js";
import { matches } from "../filters/conditions.js";
import { errorFilterOf, filtersByError } from "../filters/error-filter.js";
import { explainBadValue, type Filter } from "../filters/filter.js";
import { readRow } from "../read.js";
import type { Action, Left } from "../types/index.js";
import { type Intent, rulesOf } from "./actions.js";

/** How many rows one statement reads. It reads fewer if it has to fetch their errors too. */
const CHUNK = 100_000;
const CHUNK_WITH_ERRORS = 5_000;

interface Selected {
  /** In the order in which to change them. */
  ids: number[];
  /** The selected jobs that may have child jobs. */
  callers: number[];
  left: Left;
  /** How many jobs matched the filter, whether or not they were selected. */
  matched: number;
  isLast: boolean;
}

/**
 * What to do with a matching job. It is selected if this is null or `caller`, which means that it
 * may have children. A `child` is changed through its caller. Any other value is the reason to
 * leave the job alone.
 */
type Verdict = keyof Left | "child" | "caller" | null;

export async function* selectJobs(
  context: Context,
  intent: Intent,
  filter: Filter,
): AsyncGenerator<Selected> {
  const { action } = intent;
  const { db, tables } = context;
  const errorFilter = errorFilterOf(context, filter);

  const { eligible, concerns = eligible(tables) } = rulesOf(intent);
  // Cancelling the first job of a `fifoKey` would let the next one run, so cancels go newest first.
  const [past, direction] = action === "cancel" ? [sql`<`, sql`desc`] : [sql`>`, sql`asc`];
  const size = errorFilter ? CHUNK_WITH_ERRORS : CHUNK;
  const errorColumns = errorFilter && sql`, job.name, ${lastError(tables)}`;

  for (let last: number | undefined; ; ) {
    const { rows } = await readRow<{ rows: [number, Verdict, string, Chain | null][] }>(
      db,
      sql`select array(
        select json_build_array(job.id, ${verdictOn(context, intent, filter)} ${errorColumns})
        from ${tables.jobs} as job
        where ${matches(tables, filter)} and ${filter.ids ? sql`true` : concerns}
          ${last === undefined ? undefined : sql`and job.id ${past} ${last}::bigint`}
        order by job.id ${direction}
        limit ${size}::int
      ) as rows`,
    ).catch(explainBadValue(action, filter));

    const selected: Selected = {
      ids: [],
      callers: [],
      left: {},
      matched: 0,
      isLast: rows.length < size,
    };
    for (const [id, verdict, name, error] of rows) {
      if (errorFilter && !errorFilter({ name, error })) continue;
      selected.matched++;
      if (verdict === "caller") selected.callers.push(id);
      if (verdict === null || verdict === "caller") selected.ids.push(id);
      else if (verdict !== "child") addTo(selected.left, { [verdict]: 1 });
    }
    yield selected;
    if (selected.isLast) return;
    last = rows.at(-1)?.[0];
  }
}

function verdictOn({ tables }: Context, intent: Intent, filter: Filter): SQL {
  const { eligible, obstacle } = rulesOf(intent);
  // If a child's caller is selected too, the child is changed through its caller. Were the child
  // cancelled in an earlier batch, that would wake the caller. The conditions refer to `job`, so
  // the subquery gives that name to the caller's row.
  const callerIsSelected = sql`(
    select true from (select job.dj_caller as id) as caller, ${tables.jobs} as job
    where job.id = caller.id and ${matches(tables, filter)} and ${eligible(tables)}
  )`;
  const family = sql`
    ${filtersByError(filter) ? undefined : sql`when job.dj_caller is not null and ${callerIsSelected} then 'child'`}
    when ${mayHaveChildren(tables)} then 'caller'`;
  return sql`case
    when ${eligible(tables)} is not true then coalesce(${obstacle?.(tables) ?? sql`null`}, 'unaffected')
    ${spreads(intent.action) ? family : undefined}
  end`;
}

function spreads(action: Action): action is "cancel" | "retry" {
  return action === "cancel" || action === "retry";
}

/** Counts the descendants of these jobs that the action would change too. */
export async function countChildren(
  { db, tables }: Context,
  { action, from }: Intent,
  callers: number[],
): Promise<number> {
  if (!spreads(action) || callers.length === 0) return 0;
  const { count } = await readRow<{ count: number }>(
    db,
    sql`
      with selected as (select id, true as calls from unnest(${array("bigint", callers)}) as selected(id))
      select count(*) from ${tables.jobs} as job
      where ${spreadsTo(tables, action, sql`selected`, from)} and ${rulesOf({ action }).eligible(tables)} is true`,
  );
  return count;
}

export function addTo(sum: Left, more: Left): void {
  for (const [reason, count] of Object.entries(more) as [keyof Left, number][]) {
    if (count > 0) sum[reason] = (sum[reason] ?? 0) + count;
  }
}
