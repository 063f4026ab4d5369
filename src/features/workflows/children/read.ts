// Reads what became of a call's children. The call stores that, so every replay gets the same answer,
// whatever happens to the children later. A child that was deleted before it completed counts as cancelled.
import { type SQL, sql } from "drizzle-orm";
import { finalError } from "../../../core/settle/final-error.js";
import { execute } from "../../../db/execute.js";
import type { Handle } from "../../../db/handle.js";
import { anyOf, jsonb } from "../../../db/sql/params.js";
import type { Tables } from "../../../schema/tables.js";
import type { ErrorRecord, FINISHED, JobStatus, StepDetails } from "../../../schema/types.js";
import { isFinished } from "../../../schema/types.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { Outcome } from "../engine/call.js";
import type { Entry } from "../engine/log.js";
import { invalidStep } from "../engine/refusals.js";
import { sharedRead } from "../storage/batching.js";
import { readResults } from "./saved-results.js";

const PAGE = 1_000;
const MAX_CHARACTERS = 128 * 2 ** 20;

/** One child, as its call's value has it. */
export interface StoredChild {
  id: number;
  status: (typeof FINISHED)[number];
  result?: unknown;
  error?: ErrorRecord;
}

type Runs = NonNullable<StepDetails["ids"]>;

/**
 * Turns ids into ranges. The ids from one statement are mostly consecutive, so the ranges are far shorter than the
 * list.
 */
export function toRuns(ids: number[]): Runs {
  const runs: Runs = [];
  for (const id of ids) {
    const last = runs.at(-1);
    if (last?.[1] === id - 1) last[1] = id;
    else runs.push([id, id]);
  }
  return runs;
}

export function idsOf({ ids = [] }: StepDetails): number[] {
  return ids.flatMap(([first, last]) =>
    Array.from({ length: last - first + 1 }, (_, n) => first + n),
  );
}

interface ChildRow {
  id: number;
  status: JobStatus;
  /** JSON. */
  result?: string | null | undefined;
  error?: string | null;
}

/** Reads these children, in order. A child that has been deleted is undefined. */
export async function readRows(
  db: Handle,
  tables: Tables,
  ids: number[],
  error: SQL = finalError(tables),
): Promise<(ChildRow | undefined)[]> {
  const rows = await execute<ChildRow>(
    db,
    sql`
      select id::float8, status, result::text, ${error}::text as error
      from ${tables.jobs} as job where id = ${anyOf(ids)}`,
  );
  const byId = new Map(rows.map((row) => [row.id, row]));
  return ids.map((id) => byId.get(id));
}

const readRow = sharedRead<number, ChildRow | undefined>((db, { tables }, ids) =>
  readRows(db, tables, ids),
);

/**
 * Gives a function that says what became of a deleted child: it completed if it saved a result, and otherwise
 * counts as cancelled.
 */
function whenGone(running: WorkflowRun, call: string): (id: number) => Promise<ChildRow> {
  let results: Promise<Map<number, string>> | undefined;
  return async (id) => {
    results ??= running.read((db) => readResults(db, running.host.tables, running.job.id, call));
    const result = (await results).get(id);
    return { id, status: result === undefined ? "cancelled" : "completed", result };
  };
}

function jsonOf({ id, status, result, error }: ChildRow): string {
  const rest = `${result ? `,"result":${result}` : ""}${error ? `,"error":${error}` : ""}`;
  return `{"id":${id},"status":"${status}"${rest}}`;
}

/** The outcome of a `job.call`, or undefined if its child has been retried since the look and is unfinished again. */
export async function readChild(running: WorkflowRun, entry: Entry): Promise<Outcome | undefined> {
  const id = idsOf(entry.details)[0] as number;
  const child = (await readRow(running, id)) ?? (await whenGone(running, entry.name)(id));
  return isFinished(child.status) ? outcomeOf(child) : undefined;
}

/** The outcome of a `job.call` whose child has finished. */
export function outcomeOf(child: ChildRow): Outcome {
  return { json: jsonOf(child), failed: child.status !== "completed" };
}

/**
 * The same for a `job.callMany`. `failedAt` is what an earlier release stored, and overrides the children's rows:
 * by id, the attempt at which a child failed, or null if it was cancelled.
 */
export async function readChildren(
  running: WorkflowRun,
  entry: Entry,
  failedAt?: Record<number, number | null>,
): Promise<Outcome | undefined> {
  const { tables } = running.host;
  const ids = idsOf(entry.details);
  const gone = whenGone(running, entry.name);
  const texts: string[] = [];
  let characters = 0;
  let failed = false;
  for (let start = 0; start < ids.length; start += PAGE) {
    const page = ids.slice(start, start + PAGE);
    const error =
      failedAt && errorAt(tables, Object.fromEntries(page.map((id) => [id, failedAt[id]])));
    const rows = await running.read((db) => readRows(db, tables, page, error));
    for (const [place, id] of page.entries()) {
      const child = rows[place] ?? (await gone(id));
      if (failedAt && id in failedAt) child.status = failedAt[id] === null ? "cancelled" : "failed";
      else if (!isFinished(child.status) && !failedAt) return undefined;
      failed ||= child.status !== "completed";
      characters += texts[texts.push(jsonOf(child)) - 1]?.length ?? 0;
    }
    if (characters > MAX_CHARACTERS) {
      throw invalidStep(
        "The results of one job.callMany can come to 128 MiB at most. Put large results in a table of your own, and return their ids.",
      );
    }
  }
  return { json: `[${texts.join(",")}]`, failed };
}

function errorAt({ jobAttempts }: Tables, attempts: object): SQL {
  return sql`(
    select error from ${jobAttempts}
    where job_id = job.id and attempt <= ((select ${jsonb(attempts)}) ->> job.id::text)::int
    order by attempt desc
    limit 1
  )`;
}
