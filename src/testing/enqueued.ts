// Lists the jobs that wait to run, and asserts on them, for the test helpers.

import { AssertionError } from "node:assert";
import { inspect } from "node:util";
import { sql } from "drizzle-orm";
import type { Spec } from "../core/hooks.js";
import { executeJson } from "../db/execute.js";
import type { Handle } from "../db/handle.js";
import { isObject } from "../options.js";
import type { Tables } from "../schema/tables.js";
import type { EnqueuedJob } from "./types.js";

const MAX_SHOWN = 10;

export async function enqueued(
  db: Handle,
  { jobs }: Tables,
  name?: string,
): Promise<EnqueuedJob[]> {
  const found = await executeJson<EnqueuedJob[]>(
    db,
    sql`
      select coalesce(json_agg(job order by id), '[]')::text as json
      from (
        select id, name, payload, status, run_at as "runAt", priority, attempt,
          unique_key as "uniqueKey", fifo_key as "fifoKey", coalesce(depends_on, '{}') as "dependsOn"
        from ${jobs}
        where status in ('pending', 'waiting') ${name === undefined ? undefined : sql`and name = ${name}::text`}
      ) as job`,
  );
  return found.map((job) => ({ ...job, runAt: new Date(job.runAt) }));
}

/**
 * Returns the jobs whose payload matches `part`. If there are not `expected` of them, it throws
 * Node's AssertionError, which every test runner reports as a failed assertion.
 */
export async function assertCount(
  db: Handle,
  { name, tables }: Spec,
  part: unknown,
  expected: 0 | 1,
): Promise<EnqueuedJob[]> {
  const all = await enqueued(db, tables, name);
  const matching = all.filter(({ payload }) => part === undefined || has(payload, part));
  if (matching.length === expected) return matching;

  const show = (value: unknown): string => inspect(value, { depth: 8, breakLength: 200 });
  const wanted = `"${name}" job${part === undefined ? "" : ` with ${show(part)}`}`;
  const shown = (matching.length > 0 ? matching : all).slice(0, MAX_SHOWN);
  const lines = [
    `Expected ${expected ? "one" : "no"} enqueued ${wanted}, but found ${matching.length}.`,
    ...(matching.length === 0 && all.length > 0 ? ["The enqueued jobs of that name are:"] : []),
    ...shown.map(({ id, payload }) => `  job ${id}: ${show(payload)}`),
  ];
  throw new AssertionError({ message: lines.join("\n") });
}

/**
 * True if `value` matches `part`. Objects in `part` may leave keys out, but arrays have to match in
 * full and in order.
 */
function has(value: unknown, part: unknown): boolean {
  if (isObject(part) && typeof part.toJSON === "function") return has(value, part.toJSON());
  if (!isObject(part) || !isObject(value)) return value === part;
  if (Array.isArray(part) !== Array.isArray(value)) return false;
  if (Array.isArray(part) && part.length !== value.length) return false;
  return Object.entries(part).every(([key, inner]) => has(value[key], inner));
}
