// Reads what became of a call's children. One that has been deleted counts as cancelled.

import { sql } from "drizzle-orm";
import { finalError } from "../../core/final-error.js";
import { readResult } from "../../core/outcomes.js";
import type { Spec } from "../../core/seams.js";
import { execute } from "../../db/execute.js";
import type { Handle, Query } from "../../db/handle.js";
import { anyOf, jsonb } from "../../db/params.js";
import type { Tables } from "../../schema/tables.js";
import { type ErrorRecord, isFinished, type JobStatus } from "../../schema/types.js";
import type { Child } from "../../types/waits.js";
import type { Running } from "../../worker/seams.js";
import type { Ending, Opening } from "./journal.js";
import { childrenOf } from "./parking.js";
import { sharedRead } from "./shared.js";

const PAGE = 1_000;

/**
 * By id, the attempt at which each child failed, or null if it was cancelled. With that stored, a
 * replay gets the same answer even if someone has retried the child since.
 */
export type Failures = Record<number, number | null>;

type Runs = NonNullable<Opening["ids"]>;

/** Ids from one statement are mostly consecutive, so this is far shorter than their list. */
export function toRuns(ids: number[]): Runs {
  const runs: Runs = [];
  for (const id of ids) {
    const last = runs.at(-1);
    if (last?.[1] === id - 1) last[1] = id;
    else runs.push([id, id]);
  }
  return runs;
}

export function idsOf({ ids = [] }: Opening): number[] {
  return ids.flatMap(([first, last]) =>
    Array.from({ length: last - first + 1 }, (_, n) => first + n),
  );
}

interface ChildRow {
  id: number;
  status: JobStatus;
  /** JSON. */
  result?: string | null;
  error?: string | null;
}

const readRow = sharedRead<number, ChildRow>(async (db, { tables }, ids) => {
  const rows = await execute<ChildRow>(
    db,
    sql`
      select id::float8, status, result::text, ${finalError(tables)}::text as error
      from ${tables.jobs} as job where id = ${anyOf(ids)}`,
  );
  const byId = new Map(rows.map((row) => [row.id, row]));
  return ids.map((id) => byId.get(id) ?? { id, status: "cancelled" });
});

export async function readChild(running: Running, opened: Opening): Promise<Ending | undefined> {
  const child = await readRow(running, idsOf(opened)[0] as number);
  // A child that has been retried since the look is unfinished again.
  if (!isFinished(child.status)) return undefined;
  const { id, status, result, error } = child;
  const rest = `${result ? `,"result":${result}` : ""}${error ? `,"error":${error}` : ""}`;
  return { json: `{"id":${id},"status":"${status}"${rest}}`, failed: status !== "completed" };
}

export async function readFailures(
  db: Handle,
  tables: Tables,
  caller: number,
  call: string,
): Promise<Ending | undefined> {
  const rows = await execute<{ id: number; status: JobStatus; attempt: number }>(
    db,
    sql`
      select id::float8, status, attempt
      ${childrenOf(tables, sql`(select ${caller}::bigint)`, sql`(select ${call}::text)`)}
        and status <> 'completed'`,
  );
  if (!rows.every(({ status }) => isFinished(status))) return undefined;
  const failures: Failures = Object.fromEntries(
    rows.map(({ id, status, attempt }) => [id, status === "failed" ? attempt : null]),
  );
  return { json: JSON.stringify(failures), failed: rows.length > 0 };
}

export async function readChildren(
  query: Query,
  spec: Spec,
  opened: Opening,
  failures: Failures,
): Promise<Child[]> {
  const { jobs, jobAttempts } = spec.tables;
  const ids = idsOf(opened);
  const children: Child[] = [];
  for (let start = 0; start < ids.length; start += PAGE) {
    const page = ids.slice(start, start + PAGE);
    const attempts = Object.fromEntries(page.map((id) => [id, failures[id]]));
    const statement = sql`
      select id::float8, result::text, (
        select error::text from ${jobAttempts}
        where job_id = job.id and attempt <= ((select ${jsonb(attempts)}) ->> job.id::text)::int
        order by attempt desc
        limit 1
      ) as error
      from ${jobs} as job where id = ${anyOf(page)}`;
    const rows = await query((db) =>
      execute<{ id: number; result: string | null; error: string | null }>(db, statement),
    );
    const byId = new Map(rows.map((row) => [row.id, row]));

    for (const id of page) {
      const row = byId.get(id);
      if (typeof failures[id] === "number") {
        const error = row?.error ? JSON.parse(row.error) : record("JOB_FAILED", "The job failed.");
        children.push({ id, status: "failed", error });
      } else if (!row || failures[id] === null) {
        const error = record("CANCELLED", "The job was cancelled or deleted.");
        children.push({ id, status: "cancelled", error });
      } else {
        children.push({ id, status: "completed", result: await readResult(spec, row.result) });
      }
    }
  }
  return children;
}

function record(code: string, message: string): ErrorRecord {
  return { name: "JobsError", code, message };
}
