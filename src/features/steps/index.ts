// `job.step` and `job.progress`: what a handler stores in its job's row while it runs.

import { sql } from "drizzle-orm";
import type { Spec } from "../../core/seams.js";
import type { Host, Running, WorkerFeature } from "../../worker/seams.js";
import { Notes } from "./notes.js";
import { Progress } from "./progress.js";
import { ALL_STEPS } from "./spill.js";
import { Steps } from "./steps.js";

/** Gives each key its own `State`, which is made on first use. */
function eachHas<Key extends object, State>(create: (key: Key) => State): (key: Key) => State {
  const states = new WeakMap<Key, State>();
  return (key) => {
    if (!states.has(key)) states.set(key, create(key));
    return states.get(key) as State;
  };
}

const notesByName = eachHas((host: Host) => eachHas((_name: Spec) => new Notes(host)));
const notesOf = ({ host, job }: Running): Notes => notesByName(host)(job.spec);
const stepsOf = eachHas((running: Running) => new Steps(running, notesOf(running)));
const progressOf = eachHas((running: Running) => new Progress(running, notesOf(running)));

export const steps: WorkerFeature = {
  onClaim: () => ({ returning: sql`nullif(job.steps is not null, false) as resumed` }),
  onRunEnd: sql`steps = ${ALL_STEPS}, dj_recent_steps = null`,
  jobMethods: {
    step: (running, name, fn, options) => stepsOf(running).run(name, fn, options),
    progress: (running, value) => progressOf(running).save(value),
  },
};
