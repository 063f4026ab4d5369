// `job.call` and `job.callMany`. Each child has its caller's id in `dj_caller` and the step's name in
// `dj_call`. add-children.ts inserts them, children.ts reads them, and family.ts ties them to the caller.
import { sql } from "drizzle-orm";
import { type BulkOptions, insertJobs, rowsFromOptions, type Send } from "../../core/enqueue.js";
import { endedBadly, isRefusal, readResult } from "../../core/outcomes.js";
import { ownSpec } from "../../core/registry.js";
import type { Spec } from "../../core/seams.js";
import type { JobRow } from "../../core/types.js";
import { executeJson } from "../../db/execute.js";
import type { Handle } from "../../db/handle.js";
import type { ErrorRecord } from "../../schema/types.js";
import type { Running } from "../../worker/seams.js";
import { addChildren } from "./add-children.js";
import { type Failures, readChild, readChildren, readFailures, toRuns } from "./children.js";
import type { Journal, Opening } from "./journal.js";
import type { Request } from "./wait.js";

const MAX_CHILDREN = 100_000;

interface Call {
  journal: Journal;
  kind: "call" | "callMany";
  name: string;
  spec: Spec;
  payloads: readonly unknown[];
  options: BulkOptions;
}

export function callRequest(
  journal: Journal,
  name: string,
  definition: unknown,
  payload: unknown,
  options: BulkOptions = {},
): Request {
  const { running } = journal;
  const spec = ownSpec("job.call: the second argument", running.host.tables, definition);
  const call: Call = { journal, kind: "call", name, spec, payloads: [payload], options };
  return {
    ...requestFor(call, (opened) => readChild(running, opened)),
    // The step keeps the child's result, so that a replay of many calls reads nothing more.
    read(value) {
      const child = value as { id: number; status: string; result?: unknown; error?: ErrorRecord };
      const label = `Job ${child.id} ("${spec.name}")`;
      if (child.status === "completed")
        return readResult(spec, JSON.stringify(child.result) ?? null);
      throw endedBadly(label, child);
    },
  };
}

export function callManyRequest(
  journal: Journal,
  name: string,
  definition: unknown,
  payloads: readonly unknown[],
  options: BulkOptions = {},
): Request {
  const { running } = journal;
  const spec = ownSpec("job.callMany: the second argument", running.host.tables, definition);
  if (payloads?.length > MAX_CHILDREN) {
    const message = `job.callMany takes ${MAX_CHILDREN} payloads at most, but got ${payloads.length}.`;
    throw journal.refusal(message);
  }
  // They are read a moment later, and by then the handler may have used its array again.
  const copy = Array.isArray(payloads) ? [...payloads] : payloads;
  const call: Call = { journal, kind: "callMany", name, spec, payloads: copy, options };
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
  const { journal, kind, name, spec, payloads, options } = call;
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
        throw isRefusal(error) ? journal.running.permanent(error) : error;
      }),
    ending({ calls }) {
      const at = calls.get(name);
      return at === undefined ? undefined : { at, how };
    },
  };
}

/** They are checked here, in the handler's async context, from which they get a trace and a context. */
async function enqueueChildren(
  { journal, kind, name, spec, payloads }: Call,
  opening: Opening,
  rowOf: (index: number) => JobRow,
): Promise<Opening> {
  const { running } = journal;
  const child = (index: number): JobRow => ({
    ...rowOf(index),
    dj_caller: running.job.id,
    dj_call: name,
  });
  const send: Send = async (insertion, linked) => {
    const keys = new Set(insertion.jobs.flatMap(({ row }) => row.fifo_key ?? []));
    const held = keys.size > 0 ? await running.read((db) => keysOfCallers(db, running)) : [];
    if (held.some((key) => key !== null && keys.has(key))) {
      throw journal.refusal(
        `job.${kind}: the child's fifoKey is held by this job or one that called it, so the child could never run.`,
      );
    }
    return addChildren({ journal, name, opening, insertion, linked });
  };

  const { app } = running.host.database;
  if (payloads.length === 0) await journal.store(journal.opened(name, opening));
  const added = await insertJobs(spec, app, payloads, child, { single: kind === "call", send });
  return { ...opening, ids: toRuns(added.map(({ id }) => id)) };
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
