// Where a limited name's due jobs are. A name with no `keyLimit` counts as one key, the empty one.

import { type SQL, sql } from "drizzle-orm";
import { fromHeads, MAX_PRIORITIES } from "../../core/claim/cursor.js";
import { dueJobs } from "../../core/claim/peek.js";
import { readyPriorities } from "../../core/claim/ready.js";
import type { Spec } from "../../core/seams.js";
import type { Position } from "../../core/types.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { distinctValues } from "../../db/sql/planner.js";
import { LIMITED_PENDING, READY_WITH_LIMIT_KEY } from "../../schema/indexes.js";

/** A query for the keys that have a ready job, in order and as `value`. One probe finds each. */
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

/** The head of each priority at which `key` may have a due job. Without a key, the whole name's. */
export function headsOf({ name, tables }: Spec, key: SQL | undefined): SQL {
  const ofName = sql`(select ${name}::text)`;
  if (!key) return fromHeads(readyPriorities(tables.jobs, ofName));
  return fromHeads(
    distinctValues({
      from: sql`${tables.jobs} as job`,
      where: sql`${READY_WITH_LIMIT_KEY} and job.name = ${ofName} and job.limit_key = ${key}`,
      column: sql`job.priority`,
      descending: true,
    }),
  );
}

/** For `dueJobs`: the pending jobs of one key. */
export function pendingOf(key: SQL): SQL {
  return sql`${LIMITED_PENDING} and job.limit_key = ${key}`;
}

/** For up to `most` keys in order, the first due job of each priority. */
export function readKeyHeads(
  db: Handle,
  spec: Spec,
  most: number,
): Promise<{ key: string; heads: Position[] }[]> {
  const key = sql`turn.value`;
  const heads = dueJobs(spec, { pending: pendingOf(key), starts: headsOf(spec, key), each: 1 });
  return executeJson(
    db,
    sql`
      select to_json(array(
        select json_build_object('key', ${key}, 'heads', array(${heads} limit ${MAX_PRIORITIES + 1}::int))
        from (${readyKeys(spec, {})} limit ${most}::int) as turn
      ))::text as json`,
  );
}
