// `dependsOn`: a job waits until its parents have completed.
//
// A child watches one parent at a time, which `blocked_by` names, and that parent is flagged as `awaited`. So a
// child of thousands of parents is not looked at again for each one that finishes. The work is done by two
// reviews of marks, which core/review/marks.ts explains:
//
// - review-parents.ts looks at a waiting child. It finds a parent to watch, or else frees the child.
// - review-children.ts looks at an awaited parent that has finished, and marks the children that watch it.
//
// In a chain, only-child.ts saves both reviews: the parent's completion frees the child in the same statement.

import { sql } from "drizzle-orm";
import { checkNeeds } from "../../core/enqueue/combinations.js";
import { storeOption } from "../../core/enqueue/options.js";
import { failIf } from "../../core/enqueue/row-checks.js";
import type { Insert, Insertion } from "../../core/hooks.js";
import { MARK_OF_NEW_JOB } from "../../core/review/marks.js";
import { executeJson } from "../../db/execute.js";
import { array } from "../../db/sql/params.js";
import { among } from "../../db/sql/planner.js";
import { JobsError } from "../../errors.js";
import { invalid, wholeNumber } from "../../options.js";
import { FEW_PARENTS, MANY_PARENTS } from "../../schema/indexes.js";
import { JOB_STATUSES } from "../../schema/types.js";
import type { Enqueued } from "../../types/enqueue.js";
import type { WorkerFeature } from "../../worker/hooks.js";
import { sweeping } from "../../worker/services/repeating.js";
import { onlyChild } from "./only-child.js";
import { parents } from "./parents.js";
import { markOrphans, reviewChildren } from "./review-children.js";
import { HAS_BLOCKER, reviewParents } from "./review-parents.js";

const MAX_PARENTS = 100_000;
/** A child in any of these statuses needs its parents' results, now or after a retry. */
const NOT_COMPLETED = JOB_STATUSES.filter((status) => status !== "completed");

export const dependencies: WorkerFeature = {
  enqueueOptions: {
    names: ["dependsOn", "onParentFailure"],
    read(where, options, row) {
      const { dependsOn, onParentFailure = "wait" } = options;
      checkNeeds(where, options, "onParentFailure", "dependsOn");
      if (!["wait", "run", "cancel"].includes(onParentFailure)) {
        throw invalid(`${where}: onParentFailure`, '"wait", "run" or "cancel"', onParentFailure);
      }
      if (dependsOn === undefined || checkIds(where, dependsOn) === 0) return;
      row.depends_on = [...new Set(dependsOn)];
      row.blocked_by = dependsOn[0];
      row.status = "waiting";
      row.to_review = MARK_OF_NEW_JOB;
      if (onParentFailure !== "wait") storeOption(row, { onParentFailure });
    },
  },
  insert: insertIfParentsExist,

  onClaim: () => ({ returning: sql`nullif(job.awaited, false) as awaited` }),
  successors: onlyChild,

  marksOn: { complete: sql`awaited`, giveUp: sql`awaited`, retry: sql`depends_on is not null` },
  holdsBack: HAS_BLOCKER,
  onRetry: () => ({ set: sql`blocked_by = job.depends_on[1]` }),
  reviews: [reviewChildren, reviewParents],
  services: (host) => [sweeping(host, markOrphans)],
  jobMethods: { parents },

  // A parent is kept while such a child names it. Short lists of parents are in an index, and testing the same
  // thing twice brings the planner's estimate near the truth. Long lists are rare, and are read once for the whole
  // statement.
  keeps: ({ jobs }) => sql`${among(
    sql`job.id`,
    sql`select unnest(depends_on) from ${jobs} where ${MANY_PARENTS} and status || '' in ${NOT_COMPLETED}`,
  )} or (
    select true from ${jobs}
    where ${FEW_PARENTS} and depends_on @> array[job.id] and depends_on && array[job.id]
      and status || '' <> 'completed'
    limit 1
  )`,
};

function checkIds(where: string, ids: readonly number[]): number {
  if (!Array.isArray(ids)) throw invalid(`${where}: dependsOn`, "an array of job ids", ids);
  if (ids.length > MAX_PARENTS) {
    throw new JobsError(
      "INVALID_OPTION",
      `${where}: dependsOn can have ${MAX_PARENTS} job ids at most, but has ${ids.length}.`,
    );
  }
  for (const id of ids)
    wholeNumber(`${where}: each id in dependsOn`, id, 1, Number.MAX_SAFE_INTEGER);
  return ids.length;
}

/**
 * With an unknown parent the statement inserts nothing, which unlike an SQL error leaves the caller's transaction
 * usable.
 */
async function insertIfParentsExist(insertion: Insertion, next: Insert): Promise<Enqueued[]> {
  const { spec, db, jobs, clauses } = insertion;
  if (!jobs.some(({ row }) => row.depends_on)) return next(insertion);

  const ids = [...new Set(jobs.flatMap(({ row }) => (row.depends_on as number[]) ?? []))];
  const wanted = array("bigint", ids);
  const found = sql`select id from ${spec.tables.jobs} where id = any(${wanted}::bigint[])`;
  // This is the lock that a foreign key takes. It keeps retention from deleting the parents, and lets them run.
  const allExist = sql`(select count(*) from (${found} for key share) as parent) = ${ids.length}::int`;
  // Nobody will read the result of a statement that the app sends later, so that one has to fail, and its
  // `db.batch` with it.
  const holds = insertion.unsent
    ? failIf(
        sql`not ${allExist}`,
        "drizzle-jobs: dependsOn names a job that does not exist",
        sql`true`,
      )
    : allExist;
  const conditions = [...clauses.conditions, () => holds];
  const rows = await next({ ...insertion, clauses: { ...clauses, conditions } });
  if (rows.length === jobs.length || insertion.unsent) return rows;

  const missing = await executeJson<number[]>(
    db,
    sql`select to_json(array(select unnest(${wanted}) except ${found} order by 1 limit 5))::text as json`,
  );
  throw new JobsError(
    "UNKNOWN_JOB",
    `enqueue of "${spec.name}": dependsOn names a job that does not exist: ${missing.join(", ")}.`,
  );
}
