// `pause` and `resume`. A name's pauses are stored in its row of `job_limits`, the one with the empty key.
// `paused` is a pause of the whole name with no end. `pauses` has the pauses that end by themselves, and those of
// single limit keys.

import { type SQL, sql } from "drizzle-orm";
import { execute } from "../../db/execute.js";
import { checkHandle, type Handle } from "../../db/handle.js";
import { millis } from "../../db/sql/params.js";
import { JobsError } from "../../errors.js";
import { checkKeys, waitDuration } from "../../options.js";
import type { Tables } from "../../schema/tables.js";
import type { PauseOptions } from "../../types/queue.js";
import { keyOption } from "../enqueue/keys.js";
import type { Spec } from "../hooks.js";
import { notifyEach } from "../notify.js";

/** Stands for the end of a key's pause that has no end. It is the last moment that a `Date` can hold. */
const NEVER = 8.64e15;

export async function pause(spec: Spec, db: Handle, options: PauseOptions = {}): Promise<void> {
  const where = `pause of "${spec.name}"`;
  const key = keyOf(where, spec, db, options, ["key", "for"]);
  // A time that is missing by mistake, as from an absent header, must not come to mean for ever.
  const ms = "for" in options ? waitDuration(`${where}: for`, options.for) : undefined;
  if (key === "" && ms === undefined) return setPaused(db, spec.tables, spec.name, true);

  const until =
    ms === undefined
      ? sql`${NEVER}::float8`
      : sql`ceil(${millis(spec.tables.now)} + ${ms}::float8)`;
  // Many jobs may be told to wait at once, and the longest wait has to hold.
  const longest = (pauses: SQL): SQL =>
    sql`${pauses} || jsonb_build_object(${key}::text, greatest(${until}, (${pauses} -> ${key}::text)::float8))`;
  await change(db, spec.tables, spec.name, undefined, longest);
}

export async function resume(spec: Spec, db: Handle, options: PauseOptions = {}): Promise<void> {
  const key = keyOf(`resume of "${spec.name}"`, spec, db, options, ["key"]);
  if (key === "") return setPaused(db, spec.tables, spec.name, false);
  await change(db, spec.tables, spec.name, undefined, (pauses) => sql`${pauses} - ${key}::text`);
}

/** Pauses or resumes a whole name. Its keys stay as they are. */
export function setPaused(
  db: Handle,
  tables: Tables,
  name: string,
  paused: boolean,
): Promise<void> {
  return change(db, tables, name, paused, (pauses) => sql`${pauses} - ''`);
}

function keyOf(
  where: string,
  spec: Spec,
  db: Handle,
  options: PauseOptions,
  known: string[],
): string {
  checkHandle(where, db);
  checkKeys(where, options, known);
  // A key that is missing by mistake must not come to mean every key.
  if (!("key" in options)) return "";
  if (spec.hasLimitKeys) return keyOption(`${where}: key`, options.key);
  throw new JobsError("INVALID_OPTION", `${where}: key needs a definition with a keyLimit.`);
}

async function change(
  db: Handle,
  tables: Tables,
  name: string,
  paused: boolean | undefined,
  edit: (pauses: SQL) => SQL,
): Promise<void> {
  const current = sql`coalesce((
    select jsonb_object_agg(key, value) from jsonb_each(whole.pauses) where value::float8 > ${millis(tables.now)}
  ), '{}')`;
  await execute(
    db,
    sql`
      with changed as (
        insert into ${tables.jobLimits} as whole (name, key, paused, pauses)
        values (${name}::text, '', ${paused ?? false}::boolean, nullif(${edit(sql`'{}'::jsonb`)}, '{}'))
        on conflict (name, key) do update
        set paused = ${paused === undefined ? sql`whole.paused` : sql`excluded.paused`},
            pauses = nullif(${edit(current)}, '{}')
        returning name
      )
      select ${notifyEach(tables, sql`changed`)}`,
  );
}

/** The end of the pause of `key` in milliseconds since 1970, or NULL if the key is not paused now. */
export function pausedUntil(tables: Tables, pauses: SQL, key: SQL): SQL {
  const until = sql`(${pauses} -> ${key})::float8`;
  return sql`case when ${until} > ${millis(tables.now)} then ${until} end`;
}

/** True of a name's own row in the limits table, if that name is paused now. */
export function isPaused(tables: Tables): SQL {
  return sql`(paused or ((pauses -> '')::float8 > ${millis(tables.now)}) is true)`;
}

export function notPaused(tables: Tables, name: SQL): SQL {
  return sql`(select ${isPaused(tables)} from ${tables.jobLimits} as whole where whole.name = ${name} and whole.key = '') is not true`;
}
