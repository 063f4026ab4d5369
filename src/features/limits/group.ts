// `limit.group`. A group has a row of its own in the limits table, with its rate's starts and its
// members, since no worker need know all the names. line.ts decides which of them goes next.
import { type SQL, sql } from "drizzle-orm";
import { notifyEach } from "../../core/notify.js";
import type { Claimed, Spec } from "../../core/seams.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { jsonb, millis } from "../../db/sql/params.js";
import type { Tables } from "../../schema/tables.js";
import type { Members } from "../../schema/types.js";
import type { Place } from "./line.js";

/** The `name` of the groups' rows. No job's can start with a space. */
export const GROUPS = " groups";
/** A name that has given way looks again after this many milliseconds. */
const REST = 20;
/**
 * One that waits for room does so after this many. No notification may tell it of its turn, and its
 * worker's next poll may come after it has lost its place.
 */
export const LOOK_AGAIN = 250;

interface Version {
  address: string;
  version: string;
}

export interface GroupRow extends Version {
  members: Members;
}

/** A query that locks a row of the limits table, if it is still as it was read. */
export function lockUnchanged({ jobLimits }: Tables, row: Version, also?: SQL): SQL {
  return sql`
    select ctid as address from ${jobLimits}
    where ctid = ${row.address}::text::tid and xmin::text = ${row.version}::text ${also && sql`and ${also}`}
    for no key update skip locked`;
}

/** True of a running job that counts against the group. A name that has left it claims no more there. */
export function inGroup(members: SQL, own: SQL): SQL {
  const claimed = sql`(${members} -> 'claimed')`;
  return sql`name = any(array(select jsonb_object_keys(${claimed})) || ${own})
    and (name = ${own} or ${millis(sql`locked_at`)} <= (${claimed} -> name)::float8)`;
}

export function afterClaim({ name, tables }: Spec, members: Members): SQL {
  return sql`jsonb_set(${jsonb(members)}, array['claimed', ${name}::text], to_jsonb(ceil(${millis(tables.now)})))`;
}

/** For a name that claims nothing: joins or leaves the line, and wakes the name whose turn it is. */
export async function standInLine(
  db: Handle,
  { tables }: Spec,
  group: GroupRow,
  place: Place,
  { wants, isWorker }: { wants: boolean; isWorker: boolean },
): Promise<Partial<Claimed>> {
  const { members, next } = place.without(wants);
  const lineOf = ({ waiting = [], offeredAt }: Members): string =>
    JSON.stringify([waiting, offeredAt]);
  if (lineOf(members) !== lineOf(group.members)) {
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
    // An app's own loop gets its answer at once, since its next call may be for the name whose turn it is.
    ...(wants && isWorker && place.yieldsRoom && { more: true, rest: REST }),
  };
}

/** For a name that keeps losing races. It joins the line as that is now, so this is no race itself. */
export async function joinLine(db: Handle, { name, tables, limits }: Spec): Promise<void> {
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
