import { sql } from "drizzle-orm";
import type { Successors } from "../../core/hooks.js";
import { heldBackByOthers } from "../../core/review/marks.js";
import { SUCCESSOR_COLUMNS } from "../../core/settle/successors.js";
import type { ClaimedRow } from "../../core/types.js";
import { among } from "../../db/sql/planner.js";
import { watchers } from "./review-children.js";
import { HAS_BLOCKER } from "./review-parents.js";

/**
 * In a chain, each parent has one child and each child one parent. Such a parent's completion frees its child.
 *
 * The search sees every child that watches the parent, since a review updates a running parent's row as it adds one.
 * If that came after the statement began, the fence misses the parent, and the completion is tried again. A child
 * that another feature may hold back, as for a `fifoKey`, is left to the reviews.
 */
export const onlyChild: Successors = {
  applies: (row) => (row as ClaimedRow & { awaited: true | null }).awaited === true,

  search(tables) {
    const { jobs } = tables;
    const locked = sql`only_child as materialized (
      select child.*
      from fenced,
      lateral (select id from ${jobs} where ctid = fenced.address and awaited offset 0) as parent,
      lateral (
        select ${SUCCESSOR_COLUMNS}, parent.id as parent from ${jobs} as job
        where id = (select min(id) from (${watchers(jobs, sql`parent.id`)} limit 2) as few having count(*) = 1)
          and status || '' = 'waiting' and cardinality(depends_on) = 1
          and not ${heldBackByOthers(tables, HAS_BLOCKER)}
        for no key update skip locked
      ) as child
    )`;
    // A child that has changed since the statement began is at an address that the update cannot see.
    const unchanged = sql`freed_child as materialized (
      select * from only_child where (select true from ${jobs} where ctid = only_child.address)
    )`;
    return {
      ctes: [locked, unchanged],
      locked: sql`freed_child`,
      set: sql`blocked_by = null`,
      hasFreed: among(sql`job.id`, sql`select parent from freed_child`),
    };
  },
};
