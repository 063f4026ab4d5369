// Lets the workers of a busy limit take turns, where they would otherwise race.
//
// Of the claims that have read the same usage, only one succeeds. With many workers, most reads are
// then wasted, and small claims keep beating large ones. So a worker that has lost a large claim
// reserves the next one before it reads, and the other workers read nothing while that reservation stands.
//
// A reservation is only advice, and no limit depends on it. It is a row of its own in the limits
// table, which the app never reads or locks, and it needs no transaction and no session. It ends
// with the next claim under the limit, whoever makes that. If its worker freezes or dies, it expires.
import { type SQL, sql } from "drizzle-orm";
import type { Spec } from "../../core/hooks.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { builtOnce } from "../../db/sql/built-once.js";
import { plus } from "../../db/sql/params.js";
import { GROUPS, latestRow, lockUnchanged, ROW_VERSION, type RowVersion } from "./limit-rows.js";

/** The `name` of the reservations' rows. No job's name can start with a space. */
const RESERVATIONS = " reservations";
/** How many milliseconds a reservation lasts at most. A stopped test clock must not prolong it, so it goes by the real one. */
const RESERVED_FOR = 250;
const NOW = sql`statement_timestamp()`;

/** The names of a group share one reservation. */
function keyOf({ name, limits }: Spec): SQL {
  return sql`${limits?.group === undefined ? `name ${name}` : `group ${limits.group}`}::text`;
}

/** The version of the row that each claim under this limit rewrites. A reservation keeps it in `last_key`. */
function limitVersion({ name, tables, limits }: Spec): SQL {
  const [rowName, key] = limits?.group === undefined ? [name, ""] : [GROUPS, limits.group];
  return sql`(select row.xmin::text ${latestRow(tables, rowName, sql`${key}::text`)})`;
}

/** A query for the reservation's row, if it has been made, and for whether the reservation `stands`. */
function reservation(spec: Spec): SQL {
  // The upper bound ends a reservation if the clock has been set back.
  const unexpired = sql`expires_at between ${NOW} and ${plus(NOW, 2 * RESERVED_FOR)}`;
  return sql`
    select row.ctid as address, (last_key = ${limitVersion(spec)} and ${unexpired}) is true as stands
    ${latestRow(spec.tables, RESERVATIONS, keyOf(spec))}`;
}

/** True while some worker has reserved the next claim. */
export function isReserved(spec: Spec): SQL {
  return sql`((select stands from (${reservation(spec)}) as reservation) is true)`;
}

const reserving = builtOnce<{ tables: Spec["tables"]; spec: Spec }>(({ jobLimits }, input) => {
  const spec = input.fixed("spec");
  const [version, until] = [limitVersion(spec), plus(NOW, RESERVED_FOR)];
  return sql`
    with found as materialized (${reservation(spec)}),
    renewed as (
      update ${jobLimits} as row set last_key = ${version}, expires_at = ${until}
      where ctid = (
        select ctid from ${jobLimits} where ctid = (select address from found where not stands)
        for no key update skip locked
      )
      returning ${ROW_VERSION}
    ),
    made as (
      insert into ${jobLimits} as row (name, key, last_key, expires_at)
      select ${RESERVATIONS}::text, ${keyOf(spec)}, ${version}, ${until} where not exists (select from found)
      on conflict do nothing
      returning ${ROW_VERSION}
    )
    select * from renewed union all select * from made`;
});

/** Reserves the next claim. It gives undefined, without waiting, if another worker has done so. */
export async function reserve(db: Handle, spec: Spec): Promise<RowVersion | undefined> {
  return (await execute<RowVersion>(db, reserving({ tables: spec.tables, spec })))[0];
}

/** Ends a reservation that has led to no claim, unless another has replaced it. */
export async function cancelReservation(
  db: Handle,
  { tables }: Spec,
  row: RowVersion,
): Promise<void> {
  await execute(
    db,
    sql`update ${tables.jobLimits} set expires_at = null where ctid = (${lockUnchanged(tables, row)})`,
  );
}
