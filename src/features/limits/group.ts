// `limit.group`: one limit for several names. No worker has to know all of those names, because the
// group has a row of its own in the limits table. That row lists the members, and has the starts of
// the group's rate and its waiting list. waiting-list.ts decides which name goes next.
import { type SQL, sql } from "drizzle-orm";
import type { Claimed, Spec } from "../../core/hooks.js";
import { notifyEach } from "../../core/notify.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import type { Given } from "../../db/sql/built-once.js";
import { jsonb, millis } from "../../db/sql/params.js";
import type { Members } from "../../schema/types.js";
import { GROUPS, lockUnchanged, type RowVersion } from "./limit-rows.js";
import type { Place } from "./waiting-list.js";

/** A name that has left the room to another name tries again after this many milliseconds. */
const REST = 20;
/**
 * A name that waits for room tries again after this many milliseconds. It may get no notification
 * when there is room, and its worker's next poll may come after it has lost its place.
 */
export const LOOK_AGAIN = 250;

export interface GroupRow extends RowVersion {
  members: Members;
}

/**
 * True of a running job that counts against the group. Another member's jobs count only up to its
 * last claim in the group, because a deploy may have taken that name out of the group since.
 */
export function inGroup(members: SQL, own: SQL): SQL {
  const claimed = sql`(${members} -> 'claimed')`;
  return sql`name = any(array(select jsonb_object_keys(${claimed})) || ${own})
    and (name = ${own} or ${millis(sql`locked_at`)} <= (${claimed} -> name)::float8)`;
}

/** The group's `members`, with now as the time of this name's last claim. */
export function withClaimTime({ name, tables }: Spec, members: Given<Members>): SQL {
  return sql`jsonb_set(${jsonb(members)}, array['claimed', ${name}::text], to_jsonb(ceil(${millis(tables.now)})))`;
}

/** Puts a name that has claimed nothing on the waiting list, or takes it off, and wakes the name that is next. */
export async function updateWaitingList(
  db: Handle,
  { tables }: Spec,
  group: GroupRow,
  place: Place,
  { wantsRoom, isWorker }: { wantsRoom: boolean; isWorker: boolean },
): Promise<Partial<Claimed>> {
  const { members, next } = place.withoutClaim(wantsRoom);
  const listOf = ({ waiting = [], offeredAt }: Members): string =>
    JSON.stringify([waiting, offeredAt]);
  if (listOf(members) !== listOf(group.members)) {
    const news = sql`(select ${next ?? null}::text as name from changed) as news where name is not null`;
    const changed = await executeJson<boolean>(
      db,
      sql`
        with changed as (
          update ${tables.jobLimits} set members = ${jsonb(members)}
          where ctid = (${lockUnchanged(tables, group)})
          returning 1
        )
        select exists (select from changed)::text as json, ${notifyEach(tables, news)}`,
    );
    if (!changed) return { more: true, contended: true };
  }
  return {
    toClaim: next === undefined ? [] : [next],
    // A manual claim loop gets its answer at once, because its next call may be for the name that is next.
    ...(wantsRoom && isWorker && place.yieldsRoom && { more: true, rest: REST }),
  };
}

/**
 * Puts a name that keeps losing races on the waiting list. This adds to the list as it is now, and
 * not as it was read, so it cannot lose a race itself. Reservations do not make it needless, because
 * manual claim loops and workers of 0.2.0 ignore them.
 */
export async function joinWaitingList(db: Handle, { name, tables, limits }: Spec): Promise<void> {
  const waiting = sql`coalesce(members -> 'waiting', '[]')`;
  await execute(
    db,
    sql`
      update ${tables.jobLimits}
      set members = jsonb_set(coalesce(members, '{}'), '{waiting}', ${waiting} || to_jsonb(${name}::text))
      where ctid = (
        select ctid from ${tables.jobLimits}
        where name = ${GROUPS}::text and key = ${limits?.group}::text and not ${waiting} ? ${name}::text
        for no key update skip locked
      )`,
  );
}
