import { sql } from "drizzle-orm";
import {
  type ClaimedRow,
  type ClaimTerms,
  inStartOrder,
  startAttempts,
  totalSize,
} from "../../core/claim.js";
import { pendingPriorities } from "../../core/priorities.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, plus } from "../../db/params.js";
import { NO_SORT } from "../../db/planner.js";
import { LIMITED_PENDING } from "../../schema/indexes.js";
import type { Tables } from "../../schema/tables.js";
import type { Starts } from "../../schema/types.js";

export interface LimitedClaim extends ClaimTerms {
  name: string;
  /** The version of the state that the sizes were worked out from. */
  version: string;
  /** How many jobs to claim of each key, or one share with the empty key if there are none. */
  shares: { key: string; size: number }[];
  /** The rate windows to add this claim to: the name's, under the empty key, and each key's. */
  windows: { key: string; starts: Starts; per: number }[];
}

/**
 * Claims jobs of a name that has limits, or gives undefined if another claim came first.
 *
 * Every claim of the name rewrites its row in the limits table, and goes ahead only if that row
 * is still as it was read. Meanwhile usage can only have fallen, so no limit is ever exceeded.
 */
export async function claimLimited(
  db: Handle,
  tables: Tables,
  request: LimitedClaim,
): Promise<ClaimedRow[] | undefined> {
  const { jobs, jobLimits, now } = tables;
  const { name, version, shares, windows } = request;
  const lastKey = shares.at(-1)?.key ?? "";
  const pending = lastKey
    ? sql`${LIMITED_PENDING} and job.name = gate.name and job.limit_key = share.key`
    : sql`job.status = 'pending' and job.name = gate.name`;
  // Limits count the running jobs that have a `limit_key`.
  const countable = sql`limit_key = coalesce(job.limit_key, '')`;

  const rows = await execute<ClaimedRow | { id: null }>(
    db,
    sql`
      with gate as materialized (
        select name from ${jobLimits}
        where name = ${name}::text and key = '' and xmin::text = ${version}::text
        for no key update skip locked
      ),
      claimed as materialized (
        select next.address, share.key
        from gate,
        (select * from jsonb_to_recordset(${jsonb(shares)}) as share(key text, size int)
          limit ${shares.length}::int) as share,
        lateral (
          select next.address
          from (${pendingPriorities(jobs, pending)}) as level,
          lateral (
            select job.ctid as address
            from ${jobs} as job, ${NO_SORT}
            where ${pending} and job.priority = level.priority and job.run_at <= ${now}
            order by job.run_at, job.id
            limit ${totalSize(shares)}::int
            for no key update skip locked
          ) as next
          limit share.size
        ) as next
      ),
      started as (${startAttempts(tables, request, [], countable)}),
      counted as (
        insert into ${jobLimits} as used (name, key, last_key, starts, expires_at)
        select gate.name, rate.key, ${lastKey}::text,
          case when rate.per > 0 then rate.starts || jsonb_build_array(jsonb_build_array(
            ceil(1000 * date_part('epoch', ${now})),
            (select count(*) from claimed where rate.key in ('', claimed.key))
          )) end,
          ${plus(now, sql`rate.per`)}
        from gate, jsonb_to_recordset(${jsonb(windows)}) as rate(key text, starts jsonb, per float8)
        on conflict (name, key) do update
        set last_key = excluded.last_key, starts = excluded.starts, expires_at = excluded.expires_at
      )
      select started.* from gate left join started on true`,
  );
  if (rows.length === 0) return undefined;
  return inStartOrder(rows.filter((row) => row.id !== null));
}
