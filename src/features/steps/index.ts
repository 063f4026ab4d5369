// `job.step` and `job.progress`: what a handler stores in its job's row while it runs.
import { sql } from "drizzle-orm";
import type { Running, WorkerFeature } from "../../worker/seams.js";
import { Progress } from "./progress.js";
import { Steps } from "./steps.js";

/** Gives each run its own `State`, which is made only if the handler uses it. */
function perRun<State>(create: (running: Running) => State): (running: Running) => State {
  const states = new WeakMap<Running, State>();
  return (running) => {
    if (!states.has(running)) states.set(running, create(running));
    return states.get(running) as State;
  };
}

const stepsOf = perRun((running) => new Steps(running));
const progressOf = perRun((running) => new Progress(running));

export const steps: WorkerFeature = {
  onClaim: () => ({ returning: sql`nullif(job.steps is not null, false) as resumed` }),
  jobMethods: {
    step: (running, name, fn, options) => stepsOf(running).run(name, fn, options),
    progress: (running, value) => progressOf(running).save(value),
  },
};
