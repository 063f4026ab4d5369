import type { Handler, Job, RunOutcomeName } from "../../types/job.js";
import type { HeldJob } from "../held-job.js";
import type { WorkerFeature } from "../seams.js";
import type { HandlerEnd, WorkflowRun } from "./run-controls.js";

interface Settling extends WorkflowRun {
  callHandler(handler: Handler, job: Job): unknown;
  handlerEnded(end: HandlerEnd): void;
  outcomeSoFar(): RunOutcomeName;
  /** True while the app's middleware has yet to call the handler, or has got past it. */
  inMiddleware: boolean;
}

const RUNNING = Symbol("running");

// The signal is made on first use, by one getter for all jobs. An object literal's own getter would
// cost more than the rest of an empty job.
const SIGNAL: PropertyDescriptor = {
  enumerable: true,
  get(this: { [RUNNING]: () => WorkflowRun }) {
    return this[RUNNING]().signal;
  },
};

export type HandlerJob = (running: Settling, payload: unknown) => Job;

/** Gives the function that makes a handler's `job`. It can be spread, and its methods detached. */
export function handlerJobs(features: readonly WorkerFeature[]): HandlerJob {
  const methods = features.flatMap((feature) => Object.entries(feature.jobMethods ?? {}));
  const values = features.flatMap((feature) => Object.entries(feature.jobValues ?? {}));

  return (running, payload) => {
    const { id, spec, row } = running.job;
    const job: Record<PropertyKey, unknown> = {
      id,
      name: spec.name,
      payload,
      createdAt: new Date(1_000 * Number(row.created ?? row.at)),
      attempt: row.attempt,
      maxAttempts: lastAttempt(running.job),
      complete: (fn: never) => running.complete(fn),
      snooze: (wait: never) => running.snooze(wait),
      [RUNNING]: () => running,
    };
    for (const [name, value] of values) job[name] = value(row, spec);
    for (const [name, method] of methods)
      job[name] = (...args: never[]) => method(running, ...args);
    return Object.defineProperty(job, "signal", SIGNAL) as unknown as Job;
  };
}

/** Earlier attempts that do not count as failures, such as lost ones, push the last one further off. */
export function lastAttempt({ row, spec }: HeldJob): number {
  return (row.allowed ?? spec.maxAttempts) + row.attempt - 1 - row.failures;
}

export function runOf(job: Job): Settling {
  return (job as unknown as { [RUNNING]: () => Settling })[RUNNING]();
}

/** A handler that does not await it must not end the process. */
export function quietRejection(reason: unknown): Promise<never> {
  const rejection = Promise.reject(reason);
  rejection.catch(() => {});
  return rejection;
}
