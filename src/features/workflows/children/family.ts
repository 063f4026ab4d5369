// How a cancel or a retry of a caller spreads to its children, and how long retention keeps them.
import { type SQL, sql } from "drizzle-orm";
import type { Feature } from "../../../core/hooks.js";
import { RETRYABLE } from "../../../core/manage/retry.js";
import { among, exactly, seemingCheap } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import { forgottenCalls } from "../storage/forgetting.js";
import { allSteps, MAY_HAVE_STEPS } from "../storage/older-formats.js";

/**
 * A query for the jobs that a cancel or a retry of those in `changed` spreads to.
 *
 * A cancel reaches all descendants, even below a child that has finished. A retry stops at any child that it does
 * not retry. It leaves alone the children of a call whose failure the caller has handled, and those that lost a
 * race. A retry from a step also leaves the children of the calls that it forgets.
 *
 * The planner expects every job to have a two-hundredth of the table as its children. The inner array hides that
 * estimate, for which Postgres would set up a hash table of megabytes on every cancel.
 */
export const descendants: Feature["spread"] & {} = (tables, change, changed, from) => {
  const forgotten =
    from === undefined
      ? undefined
      : sql`
        select call.name from ${tables.jobs} as job, lateral (${forgottenCalls(tables, from)}) as call
        where job.id = family.id and ${among(sql`job.id`, sql`select id from ${changed}`)}`;
  return cheaply(sql`
    with recursive family(id, calls) as (
      select id, true from unnest(array(select id from ${changed} where calls)) as first(id)
      union
      select child.id, child.calls from family,
      unnest(array(${change === "retry" ? childrenToRetry(tables, forgotten) : allChildren(tables)})) as child(id bigint, calls boolean)
      where family.calls
    )
    select id from family`);
};

function allChildren({ jobs }: Tables): SQL {
  return sql`select (id, ${MAY_HAVE_STEPS}) from ${jobs} where ${exactly(sql`dj_caller`, sql`family.id`)}`;
}

function childrenToRetry(tables: Tables, except: SQL | undefined): SQL {
  return sql`
    select child.found from unnest(array(
      select step.name from ${tables.jobs} as job, lateral (${allSteps(tables)}) as step
      where job.id = family.id and step.kind in ('call', 'callMany')
        and step.status in ('open', 'failed') and not step.kept
      ${except && sql`except (${except})`}
    )) as call(name),
    lateral (
      ${allChildren(tables)} and ${exactly(sql`dj_call`, sql`call.name`)} and ${RETRYABLE} offset 0
    ) as child(found)`;
}

function cheaply(ids: SQL): SQL {
  const all = seemingCheap(sql`array(${ids})`, sql`bigint[]`, sql`ids`);
  return sql`select id from unnest((${all})) as found(id)`;
}

/**
 * A CTE for a retry, which opens each unhandled failure again, including the calls whose children are retried.
 * `except` gives the addresses of the steps that another CTE changes, because a statement can change a row only
 * once.
 */
export function reopenCalls({ jobSteps }: Tables, retried: SQL, except?: SQL): SQL {
  return sql`reopened as (
    update ${jobSteps} set outcome_order = null, revision = revision + 1
    where ctid = any(array(
      select step.ctid from (${retried}) as job,
      lateral (
        select ctid from ${jobSteps}
        where ${exactly(sql`job_id`, sql`job.id`)} and status = 'failed' and not kept and outcome_order is not null
        offset 0
      ) as step
      ${except && sql`except ${except}`}
    ))
  )`;
}

/** True of a child, named `job`, that its caller may still read. */
export function callerNeeds({ jobs }: Tables): SQL {
  return sql`job.dj_caller is not null and (select status <> 'completed' from ${jobs} where id = job.dj_caller)`;
}
