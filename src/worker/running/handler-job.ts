// The `job` object that a handler gets. It is a plain object, so it can be spread, and its methods can be
// detached. One is made for every attempt, so this file avoids what V8 is slow at: a getter or a computed
// key in an object literal, and a closure for each method.
import type { Handler, Job, RunOutcomeName } from "../../types/job.js";
import type { HeldJob } from "../held-job.js";
import type { Running, WorkerFeature } from "../hooks.js";
import type { HandlerEnd, WorkflowRun } from "./run-controls.js";

/** A run as middleware.ts sees it. */
interface MiddlewareRun extends WorkflowRun {
  callHandler(handler: Handler, job: Job): unknown;
  handlerEnded(end: HandlerEnd): void;
  outcomeSoFar(): RunOutcomeName;
  /** True while the app's middleware has yet to call the handler, or has got past it. */
  inMiddleware: boolean;
}

/** The key of a function that gives the job's run. Being a function keeps the run out of `console.log(job)`. */
const RUN = Symbol("run");

/** Most handlers never look at their signal, so it is made on first use. */
const SIGNAL: PropertyDescriptor = {
  enumerable: true,
  get(this: Job) {
    return runOf(this).signal;
  },
};

export type HandlerJob = (run: MiddlewareRun, payload: unknown) => Job;

/** Gives the function that makes a handler's `job`, with the methods and values of these features. */
export function handlerJobs(features: readonly WorkerFeature[]): HandlerJob {
  const values = features
    .flatMap((feature) => Object.entries(feature.jobValues ?? {}))
    .map(([name, read]) => ({ name, read }));
  const methods = features
    .flatMap((feature) => Object.entries(feature.jobMethods ?? {}))
    .map(([name, method]) => ({
      name,
      onRun(this: Running, ...args: never[]): unknown {
        return method(this, ...args);
      },
    }));

  return (run, payload) => {
    const { id, spec, row } = run.job;
    const job: Record<PropertyKey, unknown> = {
      id,
      name: spec.name,
      payload,
      createdAt: new Date(1_000 * Number(row.created ?? row.at)),
      attempt: row.attempt,
      maxAttempts: lastAttempt(run.job),
      complete: run.complete.bind(run),
      snooze: run.snooze.bind(run),
    };
    job[RUN] = () => run;
    for (const { name, read } of values) job[name] = read(row, spec);
    for (const { name, onRun } of methods) job[name] = onRun.bind(run);
    return Object.defineProperty(job, "signal", SIGNAL) as unknown as Job;
  };
}

/** The number of the job's last attempt. Each earlier attempt that was no failure, such as a lost one, adds one. */
export function lastAttempt({ row, spec }: HeldJob): number {
  return (row.allowed ?? spec.maxAttempts) + row.attempt - 1 - row.failures;
}

export function runOf(job: Job): MiddlewareRun {
  return (job as unknown as { [RUN]: () => MiddlewareRun })[RUN]();
}

/** A rejected promise that does not end the process if the handler never awaits it. */
export function quietRejection(reason: unknown): Promise<never> {
  const rejection = Promise.reject(reason);
  rejection.catch(() => {});
  return rejection;
}
