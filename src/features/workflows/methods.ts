// The methods that this feature adds to a handler's `job`. Each checks its arguments and describes its work as an
// `Operation`, which the job's `Workflow` then runs or answers from the step log.
import { keyOption } from "../../core/enqueue/keys.js";
import { JobsError } from "../../errors.js";
import type { WorkflowRun } from "../../worker/running/run-controls.js";
import { call, callMany } from "./children/calls.js";
import type { Operation, Scope } from "./engine/call.js";
import type { Lifecycle } from "./engine/lifecycle.js";
import { Workflow } from "./engine/workflow.js";
import { receive } from "./messages/receive.js";
import { step } from "./steps/steps.js";
import { stream } from "./steps/stream.js";
import { race } from "./waits/race.js";
import { sleep } from "./waits/sleep.js";

type Method = (
  workflow: Workflow,
  origin: WorkflowRun,
  name: string,
  ...args: never[]
) => Operation;

const METHODS: Record<string, Method> = {
  step: (workflow, _, name, fn, options) => step(workflow, name, fn, options),
  stream: (workflow, _, name, fn, options) => stream(workflow, name, fn, options),
  sleep: (_workflow, _, name, until) => sleep(name, until),
  receive: (_, { host }, name, message, options) => receive(host.tables, name, message, options),
  call: (workflow, _, name, child, payload, options) =>
    call(workflow, name, child, payload, options),
  callMany: (workflow, _, name, child, payloads, options) =>
    callMany(workflow, name, child, payloads, options),
  race: (workflow, origin, name, branches) =>
    race(workflow, name, branches, (scope) => branchJob(origin, scope)),
};

function workflowOf(running: WorkflowRun): Workflow {
  running.continuation ??= new Workflow(running).lifecycle;
  return (running.continuation as Lifecycle<Workflow>).workflow;
}

/** `job.step` and the others, for one branch of a race. Without a scope, they are for the handler's own `job`. */
export function methodsIn(
  scope?: Scope,
): Record<string, (origin: WorkflowRun, ...args: never[]) => unknown> {
  const entries = Object.entries(METHODS).map(([key, method]) => [
    key,
    (origin: WorkflowRun, name: unknown, ...args: never[]) => {
      const workflow = workflowOf(origin);
      let operation: Operation;
      try {
        operation = method(workflow, origin, keyOption(`job.${key}: the name`, name), ...args);
      } catch (error) {
        if (!(error instanceof JobsError)) throw error;
        if (error.code === "INVALID_STEP") return workflow.lifecycle.refuse(error);
        // Every later attempt would pass the same bad argument, so this error is not retried.
        throw workflow.running.permanent(error);
      }
      return workflow.ask(origin, scope ?? workflow.root, operation);
    },
  ]);
  return Object.fromEntries(entries);
}

/** The `job` of one branch of a race. A branch that has lost can start no call and cannot settle the job. */
function branchJob(origin: WorkflowRun, scope: Scope): object {
  const job: Record<string, unknown> = { ...origin.handlerJob, signal: scope.cutoff.signal };
  for (const [key, method] of Object.entries(methodsIn(scope)))
    job[key] = (...args: never[]) => method(origin, ...args);
  for (const key of ["complete", "snooze", "restart"] as const)
    job[key] = (argument: never) =>
      scope.lost ? new Promise(() => {}) : origin.handlerJob?.[key](argument);
  return job;
}
