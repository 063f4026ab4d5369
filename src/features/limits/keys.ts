// Gives limit keys to the jobs that `enqueue` has not given one: those from SQL, from `enqueueFrom`,
// and from before their name had a `keyLimit`. Such a job cannot be claimed until it has its key.
import { type SQL, sql } from "drizzle-orm";
import { fromHeads } from "../../core/claim/cursor.js";
import { keyOption } from "../../core/enqueue/keys.js";
import type { Spec } from "../../core/hooks.js";
import { countChanged, execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { anyOf, jsonb } from "../../db/sql/params.js";
import { distinctValues, NO_SORT } from "../../db/sql/planner.js";
import { parse } from "../../payloads/validate.js";
import { readyWith, startsOfName } from "./candidates.js";

/** Jobs whose payload gives no key share this one. They still run, or fail if their payload is invalid. */
const NO_KEY = "(no key)";
const BATCH = 200;
const FIRST_JOBS = 1_000;

const UNKEYED: SQL = sql`coalesce(job.limit_key, '') = ''`;

/**
 * Where to look. `enqueueFrom` gives its jobs the `empty` key, which one index probe finds. A null key
 * is in no index, so finding it takes a walk along the `first` jobs of the name, or along `all` of them.
 */
type Among = "empty" | "first" | "all";

/** The key that a job counts against. */
export function limitKeyOf({ name, limits }: Spec, payload: unknown): string {
  return keyOption(`The keyLimit.key of "${name}"`, limits?.keyOf?.(payload));
}

/** Works out the keys of a batch of jobs that have none, and gives true if some job got one. */
export async function assignLimitKeys(db: Handle, spec: Spec, among: Among): Promise<boolean> {
  const { name, tables } = spec;
  const unkeyed = await execute<{ id: number; payload: string }>(db, findUnkeyed(spec, among));
  if (unkeyed.length === 0) return false;

  const keys: Record<number, string> = {};
  for (const { id, payload } of unkeyed) {
    try {
      keys[id] = limitKeyOf(spec, await parse({ name, part: "payload" }, spec.payload, payload));
    } catch {
      keys[id] = NO_KEY;
    }
  }
  const change = sql`
    update ${tables.jobs}
    set limit_key = (select ${jsonb(keys)}) ->> id::text
    where id = any(array(
      select id from ${tables.jobs} as job
      where id = ${anyOf(Object.keys(keys))} and ${UNKEYED}
      for no key update skip locked
    ))`;
  return (await countChanged(db, change)) > 0;
}

// The jobs come in the order of claims, because each batch can be claimed before the next has its keys.
function findUnkeyed(spec: Spec, among: Among): SQL {
  const { name, tables } = spec;
  const from = sql`${tables.jobs} as job`;
  const inIndex = among === "empty" ? readyWith(sql`''`) : sql`job.status = 'pending'`;
  const where = sql`${inIndex} and job.name = ${name}::text`;
  const priorities =
    among === "first"
      ? startsOfName(spec)
      : fromHeads(distinctValues({ from, where, column: sql`job.priority`, descending: true }));
  const most = among === "first" ? FIRST_JOBS : BATCH;
  return sql`
    select job.id::float8 as id, job.payload::text as payload
    from (
      select job.*
      from (${priorities}) as level,
      lateral (
        select job.id, job.payload, job.limit_key
        from ${from}, ${NO_SORT}
        where ${where} and job.priority = level.priority ${among === "all" ? sql`and ${UNKEYED}` : undefined}
        order by job.run_at, job.id
        limit ${most}::int
      ) as job
      limit ${most}::int
    ) as job
    where ${UNKEYED}
    limit ${BATCH}::int`;
}
