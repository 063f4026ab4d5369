// The second statement of a limited claim, which takes the chosen jobs and records them against the rates.
//
// Every claim rewrites the name's row in the limits table, and goes ahead only if that row is still
// the version that was read with the usage. The same goes for the row of the name's group. If no
// claim has come in between, the usage can only have fallen, so no limit is ever exceeded.
import { type SQL, sql } from "drizzle-orm";
import { termsOf } from "../../core/claim/claim.js";
import { lockDue, noneOnLockTimeout, startLocked } from "../../core/claim/claim-by-id.js";
import { inStartOrder } from "../../core/claim/claimed-row.js";
import type { Spec } from "../../core/hooks.js";
import { notifyEach } from "../../core/notify.js";
import { type ClaimedRow, MAX_WAIT_FOR_SLOT, type Terms } from "../../core/types.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce } from "../../db/sql/built-once.js";
import type { OnLock } from "../../db/sql/locks.js";
import { jsonb, millis, plus } from "../../db/sql/params.js";
import type { Starts } from "../../schema/types.js";
import { type GroupRow, withClaimTime } from "./group.js";
import { lockUnchanged } from "./limit-rows.js";
import type { Limits } from "./options.js";
import type { LimitState } from "./usage.js";
import type { UsedUp } from "./used-up.js";
import type { Change } from "./waiting-list.js";

export interface Choice {
  ids: number[];
  /** The last key that this claim serves. The next claim starts after it. */
  lastKey: string;
  /** The earlier starts that still count against the name's rate, and against each key's. */
  starts: Starts;
  keys: { key: string; starts: Starts }[];
  /** What this claim does to its group's waiting list. */
  groupChange: Change | undefined;
  notes: UsedUp;
}

interface Request {
  tables: Spec["tables"];
  spec: Spec;
  state: LimitState;
  choice: Choice;
  terms: Terms;
  onLock: OnLock;
}

const statement = builtOnce<Request>((tables, input) => {
  const [spec, onLock] = [input.fixed("spec"), input.fixed("onLock")];
  const [state, choice, terms] = [
    input.at("state"),
    input.at("choice"),
    termsOf(input.at("terms")),
  ];
  const { jobs, jobLimits } = tables;
  const { whole, perKey, group } = spec.limits as Limits;

  // A prefetched job counts against a rate from the latest moment at which it can start.
  const delay = input.map(({ terms }) => (terms.worker?.prefetch ? MAX_WAIT_FOR_SLOT : 0));
  const startsBy = sql`(${plus(tables.now, delay)})`;
  const withThisClaim = (starts: SQL, count: SQL): SQL =>
    sql`${starts} || jsonb_build_array(jsonb_build_array(ceil(${millis(startsBy)}), ${count}))`;
  const starts = whole.per
    ? withThisClaim(jsonb(choice.at("starts")), sql`(select count(*) from claimed)`)
    : sql`null`;

  // A key's row is deleted once it expires. It keeps the later of two expiry times, because an
  // earlier prefetch can count for longer than this claim does.
  const startsByKey = choice.map(({ keys }) =>
    Object.fromEntries(keys.map(({ key, starts }) => [key, starts])),
  );
  const countedByKey = sql`, counted_by_key as (
    insert into ${jobLimits} as stored (name, key, starts, expires_at)
    select ${spec.name}::text, got.key, ${withThisClaim(sql`(earlier.starts -> got.key)`, sql`got.count`)},
      ${plus(startsBy, perKey?.per ?? 0)}
    from (
      select limit_key as key, count(*) from ${jobs} where id = any(array(select id from claimed)) group by 1
    ) as got,
    (select ${jsonb(startsByKey)} as starts offset 0) as earlier
    on conflict (name, key) do update
    set starts = excluded.starts, expires_at = greatest(stored.expires_at, excluded.expires_at)
  )`;

  const groupRow = state.map(({ group }) => group as GroupRow);
  const groupChange = choice.map(({ groupChange }) => groupChange as Change);
  const countedInGroup = sql`, counted_in_group as (
    update ${jobLimits} set starts = ${starts}, members = ${withClaimTime(spec, groupChange.at("members"))}
    where ctid = ${groupRow.at("address")}::text::tid and exists (select from unchanged)
  )`;
  const groupUnchanged = group ? sql`exists (${lockUnchanged(tables, groupRow)})` : undefined;
  const next = groupChange.map(({ next }) => next ?? null);
  const notified = notifyEach(
    tables,
    sql`(select ${next}::text as name) as next where name is not null`,
  );

  return sql`
    with unchanged as materialized (${lockUnchanged(tables, state, groupUnchanged)}),
    claimed as materialized (
      ${lockDue(spec, choice.at("ids"), terms, onLock, sql`exists (select from unchanged)`)}
    ),
    started as (${startLocked(spec, terms, onLock)}),
    counted as (
      update ${jobLimits}
      set last_key = ${choice.at("lastKey")}::text, expires_at = ${plus(startsBy, whole.per)},
          starts = ${group ? sql`null` : starts}, record = coalesce(record, '{}') || ${jsonb(choice.at("notes"))}
      where ctid = (select address from unchanged)
    ) ${perKey?.per ? countedByKey : undefined} ${group ? countedInGroup : undefined}
    select started.* ${group ? sql`, ${notified} as notified` : undefined}
    from unchanged left join started on true`;
});

/** Claims the chosen jobs. It gives undefined if another claim has come in between since `state` was read. */
export async function claimChosen(
  db: Handle,
  spec: Spec,
  state: LimitState,
  choice: Choice,
  terms: Terms,
  onLock: OnLock,
): Promise<ClaimedRow[] | undefined> {
  const claim = statement({ tables: spec.tables, spec, state, choice, terms, onLock });
  const rows = await execute<ClaimedRow>(db, claim).catch(noneOnLockTimeout);
  return rows.length === 0 ? undefined : inStartOrder(rows.filter((row) => row.id !== null));
}
