// SQL about a call's children. Each has its caller's id in `dj_caller`, and the step's name in `dj_call`.
import { type SQL, sql } from "drizzle-orm";
import { exactly, NO_SORT } from "../../../db/sql/planner.js";
import type { Tables } from "../../../schema/tables.js";

/** A FROM and WHERE clause for the children of one call, named `child`. */
export function childrenOf({ jobs }: Tables, caller: SQL, call: SQL): SQL {
  return sql`
    from ${jobs} as child
    where ${exactly(sql`child.dj_caller`, caller)} and ${exactly(sql`child.dj_call`, call)}`;
}

/**
 * A query for the `id` of an unfinished child, of those that meet `where`. One index probe finds them, because the
 * statuses of unfinished jobs (`pending`, `processing` and `waiting`) sort after all the others.
 */
export function unfinishedChild({ jobs }: Tables, caller: SQL, call: SQL, where?: SQL): SQL {
  return sql`
    select next.id from (
      select child.id, child.dj_call from ${jobs} as child, ${NO_SORT}
      where (child.dj_caller, child.dj_call, child.status) >= (${caller}, ${call}, 'pending')
        and child.dj_caller <= ${caller} ${where && sql`and ${where}`}
      order by child.dj_caller, child.dj_call, child.status
      limit 1
    ) as next
    where next.dj_call = ${call}`;
}

export function callHasEnded(tables: Tables, caller: SQL, call: SQL): SQL {
  return sql`((${unfinishedChild(tables, caller, call)}) is null)`;
}

/** True if one of the calls in `parked` has no unfinished child. */
export function someCallHasEnded(tables: Tables, parked: SQL): SQL {
  return sql`exists (
    select from unnest(array(select jsonb_array_elements_text(${parked} -> 'calls'))) as call(name)
    where ${callHasEnded(tables, sql`job.id`, sql`call.name`)}
  )`;
}

/** A statement that cuts the children whose ids this query gives off from their caller, as if they had none. */
export function detaching({ jobs }: Tables, children: SQL): SQL {
  return sql`update ${jobs} set dj_caller = null, dj_call = null where id = any(array(${children}))`;
}
