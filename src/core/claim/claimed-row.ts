// The columns that a claim returns. db/execute.ts says why their names are single words and their types so few.
import { type SQL, sql } from "drizzle-orm";
import type { Given } from "../../db/sql/built-once.js";
import { andAlso } from "../../db/sql/params.js";
import { fromFeatures, type Spec } from "../hooks.js";
import type { ClaimedRow, GivenTerms, Position } from "../types.js";

/** A payload that takes less room than this is not worth measuring, even if it is compressed. */
const SMALL = 128;

/**
 * The columns of `ClaimedRow`. The JSON path reads `timeout` both as a number and in an array, which is how
 * features/workflows/storage/older-formats.ts keeps workers of 0.2.0 away from a job.
 */
export function claimedColumns(spec: Spec, terms: GivenTerms): SQL {
  return sql`
    job.id::float8 as id, job.priority, extract(epoch from job.run_at)::text as at,
    extract(epoch from nullif(job.created_at, job.run_at))::text as created,
    job.attempt, job.failures, job.max_attempts as allowed, job.lost_workers as losses,
    jsonb_path_query_first(job.dj_options, '$.timeout[0]')::float8 as timeout,
    ${payloadUnder(terms.worker?.payloadCap)} as payload
    ${andAlso(fromFeatures(spec.tables, (feature) => feature.onClaim?.(spec)?.returning))}`;
}

// A payload over the cap comes back as NULL. Its stored size is known without reading it, but compression can make
// that far too small, so the real size is checked too.
function payloadUnder(cap: Given<number> | undefined): SQL {
  if (cap === undefined) return sql`job.payload::text`;
  return sql`
    case when pg_column_size(job.payload) < ${SMALL}::int
      or pg_column_size(job.payload) < ${cap}::int and octet_length(job.payload::text) < ${cap}::int
    then job.payload::text end`;
}

/**
 * Sorts the rows, since RETURNING keeps no order. `at` arrives as text, since `extra_float_digits` can round a
 * float.
 */
export function inStartOrder(rows: ClaimedRow[]): ClaimedRow[] {
  for (const row of rows) row.at = Number(row.at);
  return rows.sort(byClaimOrder);
}

export function byClaimOrder(a: Position, b: Position): number {
  return b.priority - a.priority || a.at - b.at || a.id - b.id;
}
