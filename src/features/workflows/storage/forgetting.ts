// What a retry from a step does to a job's step log: it forgets that step and all that came after it. The earlier
// calls can only have depended on earlier outcomes, so what remains is a log that some run could have written, and
// it replays like any other.
import { type SQL, sql } from "drizzle-orm";
import { among } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";
import { childrenOf, detaching } from "../children/conditions.js";
import { allSteps } from "./older-formats.js";

/** True if the job named `job` has a step of this name, in any format. */
export function hasStep(tables: Tables, name: string): SQL {
  return sql`((select true from (${allSteps(tables)}) as step where step.name = ${name}::text limit 1) is true)`;
}

/**
 * A query for the `name`, `try` and `kind` of each step of `job` that a retry from the step `from` changes. It is
 * either `forgotten`, or a race that has to be decided again.
 *
 * Steps with no place in the order go by their starts. An earlier release rounded the start of a wait down to a
 * millisecond, so within one millisecond the order of their outcomes decides.
 */
export function stepsToChange(tables: Tables, from: string): SQL {
  const comesLater = sql`coalesce(
    step.place >= cut.place, (step.began, step.ending) >= (cut.began, cut.ending)
  )`;
  const endedLater = sql`coalesce(step.ended > cut.place, step.finished_at >= cut.started_at)`;
  // A nested step runs again only if the step around it does.
  const isAround = sql`cut.detached and step.kind = 'step' and step.ended is not null and ${endedLater}`;
  // The losers of a race that is open again start afresh, since their children have been cancelled.
  return sql`
    with step as materialized (
      select name, try, kind, status, started_at, finished_at,
        coalesce(outcome_order, (details ->> 'ended')::int) as ended,
        coalesce(call_order, (details ->> 'order')::int) as place, details -> 'detached' is not null as detached,
        date_trunc('milliseconds', started_at) as began, coalesce(outcome_order, 2147483647) as ending
      from (${allSteps(tables)}) as stored
    ),
    cut as (select * from step where name = ${from}::text order by try limit 1),
    judged as materialized (
      select step.*, (step.name = cut.name or ${comesLater} or ${isAround}) is true as goes,
        (step.kind = 'race' and step.status in ('completed', 'failed') and ${endedLater}) is true as undecided
      from step, cut
    )
    select name, try, kind, goes or not undecided as forgotten from judged
    where goes or undecided or status = 'cancelled' and place > (select min(place) from judged where undecided)`;
}

/** A query for the names of the calls of `job` whose children such a retry leaves behind. */
export function forgottenCalls(tables: Tables, from: string): SQL {
  return sql`select name from (${stepsToChange(tables, from)}) as step where kind in ('call', 'callMany')`;
}

/**
 * CTEs that make those changes to the jobs whose `id` the query `retried` gives, and whose steps are in rows.
 * `rewound` has the `address` of each changed step.
 */
export function forgetSteps(tables: Tables, retried: SQL, from: string): SQL[] {
  const { jobs, jobSteps } = tables;
  // These rows are found by their keys and not their addresses, because a worker may update a call's row meanwhile,
  // when the call stops watching a child.
  const rowsThat = (are: SQL): SQL => sql`
    job_id = any(array(select distinct id from rewound where ${are}))
    and ${among(sql`(job_id, name, try)`, sql`select id, name, try from rewound where ${are}`)}`;
  const childrenOfChanged = sql`
    select unnest(array(select id ${childrenOf(tables, sql`call.id`, sql`call.name`)}))
    from rewound as call where kind in ('call', 'callMany')`;
  return [
    sql`rewound as materialized (
      select job.id, step.*, (
        select ctid from ${jobSteps} where job_id = job.id and name = step.name and try = step.try
      ) as address
      from ${jobs} as job, lateral (${stepsToChange(tables, from)}) as step
      where job.id = any(array(${retried}))
    )`,
    sql`forgotten as (
      delete from ${jobSteps} where ${rowsThat(sql`forgotten`)}
    )`,
    sql`undecided as (
      update ${jobSteps}
      set status = 'open', value = null, error = null, kept = false, outcome_order = null, finished_at = null,
        details = json_strip_nulls(json_build_object(
          'version', details -> 'version', 'gap', details -> 'gap', 'race', details -> 'race'
        ))
      where ${rowsThat(sql`not forgotten`)}
    )`,
    sql`detached as (${detaching(tables, childrenOfChanged)})`,
  ];
}
