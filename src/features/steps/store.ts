// What a handler stores while it runs. Each write passes the fence.
import { type SQL, sql } from "drizzle-orm";
import { held, type Lease, type OnLock } from "../../core/fence.js";
import { execute, executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import type { Tables } from "../../schema/tables.js";
import type { Steps } from "../../schema/types.js";
import { readValue } from "./value.js";

/** Resolves to true if the lease still held. */
export type Checkpoint = (db: Handle, onLock: OnLock) => Promise<boolean>;

export function saveProgress(tables: Tables, lease: Lease, json: string): Checkpoint {
  return checkpoint(tables, lease, sql`progress = ${json}::text::jsonb`);
}

/** `json` is undefined for a step that returned nothing. */
export function saveStep(
  tables: Tables,
  lease: Lease,
  name: string,
  json: string | undefined,
): Checkpoint {
  const value = json === undefined ? "{}" : `{"value":${json}}`;
  const step = sql`${value}::text::jsonb || jsonb_build_object('finishedAt', ${tables.now})`;
  const steps = sql`steps = coalesce(job.steps, '{}') || jsonb_build_object(${name}::text, ${step})`;
  return checkpoint(tables, lease, steps);
}

function checkpoint({ jobs }: Tables, lease: Lease, change: SQL): Checkpoint {
  return (db, onLock) =>
    executeJson(
      db,
      sql`
        with held as materialized (${held(jobs, [lease], onLock)}),
        saved as (update ${jobs} as job set ${change} from held where job.id = held.id returning 1)
        select exists (select from saved)::text as json`,
    );
}

/**
 * The job's finished steps. It waits for a write in progress, so a checkpoint whose reply was
 * lost is never missed.
 */
export async function readSteps(db: Handle, { jobs }: Tables, id: number): Promise<Steps> {
  const [row] = await execute<{ json: string | null }>(
    db,
    sql`select steps::text as json from ${jobs} where id = ${id}::bigint for share`,
  );
  return readValue("steps", row?.json ?? "{}") as Steps;
}
