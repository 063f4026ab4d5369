// `job.call` and `job.callMany`, which enqueue child jobs and wait for them. add.ts inserts the children,
// wake-caller.ts wakes the caller when they have finished, and read.ts reads what became of them. family.ts spreads
// a cancel or a retry of the caller to its children.
import { sql } from "drizzle-orm";
import { ownSpec } from "../../../core/define/registry.js";
import {
  type BulkOptions,
  insertJobs,
  rowsFromOptions,
  type Send,
} from "../../../core/enqueue/enqueue.js";
import type { Spec } from "../../../core/hooks.js";
import { cancel } from "../../../core/manage/cancel.js";
import { endedBadly, isRefusal, readResult } from "../../../core/settle/outcomes.js";
import type { JobRow } from "../../../core/types.js";
import { sleep } from "../../../db/deadline.js";
import { isLockTimeout, isOutage } from "../../../db/query-error.js";
import { LOCKED_RETRY, waitingAtMost } from "../../../db/sql/locks.js";
import { JobsError } from "../../../errors.js";
import type { Child } from "../../../types/waits.js";
import type { WorkflowRun } from "../../../worker/running/run-controls.js";
import type { Call, Operation } from "../engine/call.js";
import { invalidStep } from "../engine/refusals.js";
import type { Workflow } from "../engine/workflow.js";
import { addChildren, IMPATIENT } from "./add.js";
import { childrenOf } from "./conditions.js";
import { outcomeOf, readChild, readChildren, type StoredChild } from "./read.js";

const MAX_CHILDREN = 100_000;

interface Children {
  workflow: Workflow;
  kind: "call" | "callMany";
  name: string;
  spec: Spec;
  payloads: readonly unknown[];
  options: BulkOptions;
}

export function call(
  workflow: Workflow,
  name: string,
  definition: unknown,
  payload: unknown,
  options: BulkOptions = {},
): Operation {
  const spec = ownSpec("job.call: the second argument", workflow.running.host.tables, definition);
  return {
    ...operationFor({ workflow, kind: "call", name, spec, payloads: [payload], options }),
    read(value) {
      const child = value as StoredChild;
      if (child.status === "completed") return resultOf(spec, child);
      throw endedBadly(`Job ${child.id} ("${spec.name}")`, child);
    },
  };
}

export function callMany(
  workflow: Workflow,
  name: string,
  definition: unknown,
  given: readonly unknown[],
  options: BulkOptions = {},
): Operation {
  const spec = ownSpec(
    "job.callMany: the second argument",
    workflow.running.host.tables,
    definition,
  );
  if (given?.length > MAX_CHILDREN) {
    throw invalidStep(
      `job.callMany takes ${MAX_CHILDREN} payloads at most, but got ${given.length}. Make several calls.`,
    );
  }
  // The payloads are read a moment later, and by then the handler may have changed its array.
  const payloads = Array.isArray(given) ? [...given] : given;
  return {
    ...operationFor({ workflow, kind: "callMany", name, spec, payloads, options }),
    async read(value, { entry }) {
      // An earlier release stored only the attempt at which each child failed.
      const stored: StoredChild[] = Array.isArray(value)
        ? value
        : JSON.parse((await readChildren(workflow.running, entry, Object(value)))?.json as string);
      const children: Child[] = [];
      for (const child of stored) {
        const { id, status, error = status === "failed" ? FAILED : CANCELLED } = child;
        if (status !== "completed") children.push({ id, status, error });
        else children.push({ id, status, result: await resultOf(spec, child) });
      }
      return children;
    },
  };
}

const FAILED = { name: "JobsError", code: "JOB_FAILED", message: "The job failed." };
const CANCELLED = {
  name: "JobsError",
  code: "CANCELLED",
  message: "The job was cancelled or deleted.",
};

function resultOf(spec: Spec, { result }: StoredChild): unknown {
  return readResult(spec, JSON.stringify(result) ?? null);
}

function operationFor(children: Children): Operation {
  const { workflow, kind, name, spec, payloads, options } = children;
  // These options are refused. With a key, the child could turn out to be an existing job with another caller, and
  // `dependsOn` could make jobs wait for each other.
  const enqueueOptions = spec.enqueueOptions.filter(
    (option) => !/^(uniqueKey|debounce|maxWait|throttle|dependsOn|onParentFailure)$/.test(option),
  );
  const where = `job.${kind} of "${spec.name}"`;
  const rowOf = rowsFromOptions(where, { ...spec, enqueueOptions }, payloads, options);
  const read = kind === "call" ? readChild : readChildren;
  return {
    kind,
    name,
    details: { job: spec.name },
    async start(call) {
      if (call.entry.details.ids) return;
      await enqueueChildren(children, call, rowOf).catch((thrown) =>
        onRefused(workflow, call, thrown),
      );
    },
    ending({ entry }, { calls, child }) {
      const at = calls.get(name);
      if (at === undefined) return undefined;
      return { at, outcome: () => (child ? outcomeOf(child) : read(workflow.running, entry)) };
    },
    cancel: () => cancelChildren(workflow.running, name),
  };
}

/** The children are prepared here, in the handler's async context, from which they inherit their trace and context. */
async function enqueueChildren(
  { workflow, kind, name, spec, payloads }: Children,
  call: Call,
  rowOf: (index: number) => JobRow,
): Promise<void> {
  const { running, writer } = workflow;
  if (payloads.length === 0) {
    call.entry.details.ids = [];
    return writer.save(call.entry);
  }
  const child = (index: number): JobRow => ({
    ...rowOf(index),
    dj_caller: running.job.id,
    dj_call: name,
  });
  const send: Send = (insertion, linked) => addChildren({ workflow, call, insertion, linked });
  const { app } = running.host.database;
  await insertJobs(spec, app, payloads, child, {
    single: kind === "call",
    clauses: IMPATIENT,
    send,
  });
}

/**
 * If the children are refused, that is the call's own failure, which the handler can catch. A fault of the queue
 * ends the run.
 */
function onRefused(workflow: Workflow, call: Call, thrown: unknown): Promise<void> {
  const { running } = workflow;
  const code = thrown instanceof JobsError && thrown.code;
  if (isOutage(thrown) || running.databaseFault || code === "LEASE_LOST" || code === "INVALID_STEP")
    throw thrown;
  if (isRefusal(thrown) || code === "INVALID_OPTION") running.permanent(thrown);
  return workflow.outcomes.finish(call, { failure: { thrown } });
}

/**
 * Cancels the children of a call that has lost a race. If the app has locked one of their rows, the statement soon
 * times out and is tried again. The tries continue through an outage and after the handler has returned, because no
 * replay would cancel these children once the job has completed.
 */
async function cancelChildren(running: WorkflowRun, name: string): Promise<void> {
  const { job, host } = running;
  const children = childrenOf(host.tables, sql`${job.id}::bigint`, sql`${name}::text`);
  const which = sql`id = any(array(select id ${children})) and ${waitingAtMost(LOCKED_RETRY)}`;
  for (;;) {
    try {
      await host.database.pooled((db) => cancel(db, host.tables, which, { onLock: "skip" }));
      return;
    } catch (error) {
      const mayPass = isLockTimeout(error) || isOutage(error);
      if (!mayPass || job.endedAt !== undefined || host.isStopping()) throw error;
    }
    await sleep(LOCKED_RETRY);
  }
}
