import { type SQL, sql } from "drizzle-orm";
import { lockDue, noneOnLockTimeout, startLocked } from "../../core/claim/claim-by-id.js";
import { inStartOrder } from "../../core/claim/claimed-row.js";
import { notifyEach } from "../../core/notify.js";
import type { Spec } from "../../core/seams.js";
import { type ClaimedRow, MAX_WAIT_FOR_SLOT, type Terms } from "../../core/types.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import type { OnLock } from "../../db/sql/locks.js";
import { jsonb, millis, plus } from "../../db/sql/params.js";
import type { Starts } from "../../schema/types.js";
import { afterClaim, lockUnchanged } from "./group.js";
import type { Change } from "./line.js";
import type { LimitState } from "./usage.js";
import type { UsedUp } from "./used-up.js";

export interface Choice {
  ids: number[];
  lastKey: string;
  /** The earlier starts that this claim's are added to: the name's, and those of each key. */
  starts: Starts;
  keys: { key: string; starts: Starts }[];
  /** What this claim does to its group's line. */
  line: Change | undefined;
  notes: UsedUp;
}

/**
 * Claims the chosen jobs, or gives undefined if another claim of the name came first.
 *
 * Every claim rewrites the name's row in the limits table, and goes ahead only if that row is still
 * as it was read. Meanwhile usage can only have fallen, so no limit is ever exceeded. The same
 * goes for the row of its group.
 */
export async function claimChosen(
  db: Handle,
  spec: Spec,
  state: LimitState,
  choice: Choice,
  terms: Terms,
  onLock: OnLock,
): Promise<ClaimedRow[] | undefined> {
  const { name, tables, limits } = spec;
  const { jobs, jobLimits } = tables;
  // A job that is claimed ahead counts against a rate from the latest moment at which it can start.
  const startsBy = terms.worker?.ahead ? sql`(${plus(tables.now, MAX_WAIT_FOR_SLOT)})` : tables.now;
  const withThisClaim = (starts: SQL, count: SQL): SQL =>
    sql`${starts} || jsonb_build_array(jsonb_build_array(ceil(${millis(startsBy)}), ${count}))`;
  const per = limits?.whole.per ?? 0;
  const perKey = limits?.perKey?.per;

  // A key's row is deleted once it expires, and an earlier claim ahead can outlast this one.
  const countedByKey = sql`, counted_by_key as (
    insert into ${jobLimits} as stored (name, key, starts, expires_at)
    select ${name}::text, got.key, ${withThisClaim(sql`(earlier.starts -> got.key)`, sql`got.count`)},
      ${plus(startsBy, perKey ?? 0)}
    from (
      select limit_key as key, count(*) from ${jobs} where id = any(array(select id from claimed)) group by 1
    ) as got,
    (select ${jsonb(Object.fromEntries(choice.keys.map(({ key, starts }) => [key, starts])))} as starts) as earlier
    on conflict (name, key) do update
    set starts = excluded.starts, expires_at = greatest(stored.expires_at, excluded.expires_at)
  )`;

  const { group } = state;
  const { members = {}, next } = choice.line ?? {};
  const starts = per
    ? withThisClaim(jsonb(choice.starts), sql`(select count(*) from claimed)`)
    : sql`null`;
  const countedInGroup =
    group &&
    sql`, counted_in_group as (
    update ${jobLimits} set starts = ${starts}, members = ${afterClaim(spec, members)}
    where ctid = ${group.address}::text::tid and exists (select from unchanged)
  )`;

  const statement = sql`
    with unchanged as materialized (
      ${lockUnchanged(tables, state, group ? sql`exists (${lockUnchanged(tables, group)})` : undefined)}
    ),
    claimed as materialized (
      ${lockDue(spec, choice.ids, terms, onLock, sql`exists (select from unchanged)`)}
    ),
    started as (${startLocked(spec, terms, onLock)}),
    counted as (
      update ${jobLimits}
      set last_key = ${choice.lastKey}::text, expires_at = ${plus(startsBy, per)},
          starts = ${group ? sql`null` : starts}, record = coalesce(record, '{}') || ${jsonb(choice.notes)}
      where ctid = (select address from unchanged)
    ) ${perKey ? countedByKey : undefined} ${countedInGroup ?? undefined}
    select started.* ${next && sql`, ${notifyEach(tables, sql`(select ${next}::text as name) as next`)} as notified`}
    from unchanged left join started on true`;

  const rows = await execute<ClaimedRow>(db, statement).catch(noneOnLockTimeout);
  return rows.length === 0 ? undefined : inStartOrder(rows.filter((row) => row.id !== null));
}
