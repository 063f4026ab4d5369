import { sql } from "drizzle-orm";
import { SUSPECT_AFTER } from "../../core/recover.js";
import type { Spec } from "../../core/seams.js";
import { parse } from "../../core/validate.js";
import { execute } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { array } from "../../db/params.js";
import { type Batching, MAX_BATCH_BYTES, type Traits } from "./grouping.js";

/** Neither of Postgres's methods compresses by more than this. */
const BEST_COMPRESSION = 255;

const LIMIT = sql`case when lost_workers >= ${SUSPECT_AFTER}::int then 1 else dj_batch_limit end`;

/** Reads only the limits, which another worker's throw or crash can change with no other sign. */
export function readLimits(
  db: Handle,
  { tables }: Spec,
  ids: number[],
): Promise<{ id: number; limit: Traits["limit"] }[]> {
  return execute(
    db,
    sql`
      select id::float8, "limit"
      from unnest(${array("bigint", ids)}) as wanted(id),
      lateral (select ${LIMIT} as "limit" from ${tables.jobs} where id = wanted.id offset 0) as job`,
  );
}

/**
 * Reads the traits of these jobs, in their order and as far as a bounded answer goes. The size of a
 * compressed payload shows only once it is read, so the bound takes each for as large as it can be.
 */
export async function readTraits(
  db: Handle,
  spec: Spec,
  { keyOf }: Batching,
  ids: number[],
): Promise<Map<number, Traits>> {
  const rows = await execute<Omit<Traits, "key"> & { id: number; payload?: string }>(
    db,
    sql`
      select id::float8, "limit",
        case when compressed then octet_length(payload::text) else stored end as bytes
        ${keyOf && sql`, payload::text`}
      from (
        select *, sum(
          case when compressed then least(stored::bigint * ${BEST_COMPRESSION}::int, ${spec.maxPayloadBytes}::int) else stored end
        ) over (order by n rows between unbounded preceding and 1 preceding) as earlier
        from unnest(${array("bigint", ids)}) with ordinality as wanted(id, n),
        lateral (
          select payload, pg_column_size(payload) as stored,
            pg_column_compression(payload) is not null as compressed,
            ${LIMIT} as "limit"
          from ${spec.tables.jobs} where id = wanted.id
          offset 0
        ) as job
      ) as job
      where coalesce(earlier, 0) < ${4 * MAX_BATCH_BYTES}::int`,
  );

  const keyIn = async (json: string): Promise<string | undefined> =>
    keyOf?.(await parse({ name: spec.name, part: "payload" }, spec.payload, json));
  const traits = new Map<number, Traits>();
  for (const { id, limit, bytes, payload } of rows) {
    // A job whose payload gives no key runs alone, and fails there with the cause.
    const key = payload === undefined ? "" : await keyIn(payload).catch(() => undefined);
    traits.set(id, { key, limit, bytes });
  }
  return traits;
}
