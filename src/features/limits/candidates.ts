// Finds a limited name's keys and their due jobs. These queries read the index of ready jobs (see
// core/claim/ready.ts), so a key that has only delayed jobs costs a claim nothing.

import { type SQL, sql } from "drizzle-orm";
import { fromHeads, MAX_PRIORITIES } from "../../core/claim/cursor.js";
import { dueJobs, POSITION } from "../../core/claim/peek.js";
import { readyPriorities } from "../../core/claim/ready.js";
import type { Spec } from "../../core/hooks.js";
import type { Position } from "../../core/types.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { distinctValues } from "../../db/sql/planner.js";
import { READY_WITH_LIMIT_KEY } from "../../schema/indexes.js";

/** A query for the keys that have a ready job, in order and as `value`. It takes one index probe for each key. */
export function readyKeys({ name, tables }: Spec, range: { after?: SQL; upTo?: SQL }): SQL {
  const { after, upTo } = range;
  return distinctValues({
    from: sql`${tables.jobs} as job`,
    where: sql`${READY_WITH_LIMIT_KEY} and job.name = (select ${name}::text)
      ${upTo && sql`and job.limit_key <= ${upTo}`}`,
    column: sql`job.limit_key`,
    ...(after && { after }),
  });
}

/** The condition for the ready jobs of one key. Their index has them in the order of claims. */
export function readyWith(key: SQL): SQL {
  return sql`${READY_WITH_LIMIT_KEY} and job.limit_key = ${key}`;
}

/** A query for the start of each priority at which the name may have a due job, for `dueJobs`. */
export function startsOfName({ name, tables }: Spec): SQL {
  return fromHeads(readyPriorities(tables.jobs, sql`(select ${name}::text)`));
}

/** Reads the first due job of each priority, for the first `most` keys. */
export function readKeyHeads(
  db: Handle,
  spec: Spec,
  most: number,
): Promise<{ key: string; heads: Position[] }[]> {
  const key = sql`listed.value`;
  const priorities = distinctValues({
    from: sql`${spec.tables.jobs} as job`,
    where: sql`${readyWith(key)} and job.name = (select ${spec.name}::text)`,
    column: sql`job.priority`,
    descending: true,
  });
  const heads = dueJobs(spec, {
    pending: readyWith(key),
    starts: fromHeads(priorities),
    each: 1,
    columns: POSITION,
  });
  return executeJson(
    db,
    sql`
      select to_json(array(
        select json_build_object('key', ${key}, 'heads', array(${heads} limit ${MAX_PRIORITIES + 1}::int))
        from (${readyKeys(spec, {})} limit ${most}::int) as listed
      ))::text as json`,
  );
}
