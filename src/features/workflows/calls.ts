// `job.call` and `job.callMany`. The children are inserted in the transaction that stores the wait, so
// there are none or all of them, once. Each has its caller's id in `dj_caller` and the step's name in
// `dj_call`. family.ts has what follows from that.
import { sql } from "drizzle-orm";
import { type BulkOptions, insertJobs, rowsFromOptions } from "../../core/enqueue.js";
import { summarize } from "../../core/error-record.js";
import { isRefusal, readResult } from "../../core/outcomes.js";
import { ownSpec } from "../../core/registry.js";
import type { Spec } from "../../core/seams.js";
import type { JobRow } from "../../core/types.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import { JobsError } from "../../errors.js";
import type { ErrorRecord } from "../../schema/types.js";
import type { FencedWrite, Running } from "../../worker/seams.js";
import { type Failures, readChild, readChildren, readFailures, toRuns } from "./children.js";
import { writeNotes } from "./notes.js";
import type { Opening, Request } from "./wait.js";

const MAX_CHILDREN = 100_000;

interface Call {
  running: Running;
  kind: "call" | "callMany";
  name: string;
  spec: Spec;
  payloads: readonly unknown[];
  options: BulkOptions;
}

export function callRequest(
  running: Running,
  name: string,
  definition: unknown,
  payload: unknown,
  options: BulkOptions = {},
): Request {
  const spec = ownSpec("job.call: the second argument", running.host.tables, definition);
  const call: Call = { running, kind: "call", name, spec, payloads: [payload], options };
  return {
    ...requestFor(call, (opened) => running.read((db) => readChild(db, spec.tables, opened))),
    // The step keeps the child's result, so that a replay of many calls reads nothing more.
    read(value) {
      const child = value as { id: number; status: string; result?: unknown; error?: ErrorRecord };
      const label = `Job ${child.id} ("${spec.name}")`;
      if (child.status === "completed")
        return readResult(spec, JSON.stringify(child.result) ?? null);
      if (child.status === "cancelled") throw new JobsError("CANCELLED", `${label} was cancelled.`);
      const reason = child.error ? `: ${summarize(child.error)}` : ".";
      throw new JobsError("JOB_FAILED", `${label} failed${reason}`, { cause: child.error });
    },
  };
}

export function callManyRequest(
  running: Running,
  name: string,
  definition: unknown,
  payloads: readonly unknown[],
  options: BulkOptions = {},
): Request {
  const spec = ownSpec("job.callMany: the second argument", running.host.tables, definition);
  if (payloads?.length > MAX_CHILDREN) {
    const message = `job.callMany takes ${MAX_CHILDREN} payloads at most, but got ${payloads.length}.`;
    throw running.permanent(new JobsError("INVALID_STEP", message));
  }
  const call: Call = { running, kind: "callMany", name, spec, payloads, options };
  return {
    ...requestFor(call, () =>
      running.read((db) => readFailures(db, spec.tables, running.job.id, name)),
    ),
    // The step keeps only which children did not complete. The rest would not fit in a row.
    read: (value, opened) => readChildren(running.read, spec, opened, value as Failures),
  };
}

type How = NonNullable<ReturnType<Request["ending"]>>["how"];

function requestFor(call: Call, how: How): Omit<Request, "read"> {
  const { running, kind, name, spec, payloads, options } = call;
  // A duplicate would be another job's child, and `dependsOn` could close a circle.
  const enqueueOptions = spec.enqueueOptions.filter(
    (option) => !/^(uniqueKey|debounce|maxWait|throttle|dependsOn|onParentFailure)$/.test(option),
  );
  const where = `job.${kind} of "${spec.name}"`;
  const rowOf = rowsFromOptions(where, { ...spec, enqueueOptions }, payloads, options);
  const opening: Opening = { kind, job: spec.name };
  return {
    name,
    opening,
    open: () =>
      enqueueChildren(call, opening, rowOf).catch((error) => {
        throw isRefusal(error) ? running.permanent(error) : error;
      }),
    ending({ calls }) {
      const at = calls.get(name);
      return at === undefined ? undefined : { at, how };
    },
  };
}

function enqueueChildren(
  { running, kind, name, spec, payloads }: Call,
  opening: Opening,
  rowOf: (index: number) => JobRow,
): Promise<Opening> {
  const { job, host } = running;
  const insert = async (tx: Handle): Promise<Opening> => {
    const keys = new Set<unknown>();
    const child = (index: number): JobRow => {
      const row = rowOf(index);
      if (row.fifo_key) keys.add(row.fifo_key);
      return { ...row, dj_caller: job.id, dj_call: name };
    };
    const added = await insertJobs(spec, tx, payloads, child, { single: kind === "call" });
    if (keys.size > 0 && (await keysOfCallers(tx, running)).some((key) => keys.has(key))) {
      const message = `job.${kind}: the child's fifoKey is held by this job or one that called it, so the child could never run.`;
      throw running.permanent(new JobsError("INVALID_STEP", message));
    }
    return { ...opening, ids: toRuns(added.map(({ id }) => id)) };
  };

  return running.transaction(insert, (opened) => {
    const json = `${JSON.stringify(name)}:${JSON.stringify(opened)}`;
    const write: FencedWrite["write"] = async (db, _jobs, options) => ({
      ...(await writeNotes(db, host.tables, [{ job, column: "waits", json }], options)),
      toClaim: [spec.name],
    });
    return { value: opened as Opening, writes: [{ jobs: [job], write }] };
  });
}

function keysOfCallers(db: Handle, { host, job }: Running): Promise<(string | null)[]> {
  return executeJson(
    db,
    sql`
      with recursive line(id, key) as (
        select ${job.id}::bigint, null::text
        union
        select caller.* from line,
        lateral (select dj_caller, fifo_key from ${host.tables.jobs} where id = line.id offset 0) as caller
      )
      select json_agg(key)::text as json from line`,
  );
}
