import type { Job } from "../types/worker.js";
import type { Attempt } from "./attempt.js";

const ATTEMPT = Symbol("attempt");

// One getter for all jobs. An object literal's own would cost more than the rest of an empty job.
const SIGNAL: PropertyDescriptor = {
  enumerable: true,
  get(this: { [ATTEMPT]: () => Attempt }) {
    return this[ATTEMPT]().signal;
  },
};

/** The handler's view of an attempt. It can be spread, and its methods work detached. */
export function handlerJob(attempt: Attempt, payload: unknown): Job {
  const { id, lane, attemptNumber, extras } = attempt.job;
  const job = {
    id,
    name: lane.spec.name,
    payload,
    attempt: attemptNumber,
    tick: extras.tick === undefined ? undefined : new Date(extras.tick),
    complete: (fn: never) => attempt.complete(fn),
    snooze: (wait: never) => attempt.snooze(wait),
    step: (name: never, fn: never, options: never) => attempt.checkpoints.step(name, fn, options),
    progress: (value: unknown) => attempt.checkpoints.progress(value),
    parents: (definition: unknown) => attempt.checkpoints.parents(definition),
    [ATTEMPT]: () => attempt,
  };
  return Object.defineProperty(job, "signal", SIGNAL) as unknown as Job;
}
