// What a handler keeps in its job's row, so that it can stop and go on: steps, waits and progress.
//
// - journal.ts reads and stores one run's steps, in the order that turns.ts keeps. steps.ts is `job.step`.
// - waits.ts runs the steps that wait, which are in wait.ts, messages.ts and calls.ts. parking.ts puts
//   the job back in the table meanwhile.
// - notes.ts has the statement that all of them write with, and look.ts those that they read with.

import { sql } from "drizzle-orm";
import { keyOption } from "../../core/keys.js";
import { eachHas } from "../../each-has.js";
import { sweeping } from "../../worker/repeating.js";
import type { Running, WorkerFeature } from "../../worker/seams.js";
import { callManyRequest, callRequest } from "./calls.js";
import { callerNeeds, descendants, REOPEN_CALLS, reviewCallers, sweepCallers } from "./family.js";
import { Journal } from "./journal.js";
import { receiveRequest } from "./messages.js";
import { Progress } from "./progress.js";
import { ALL_STEPS } from "./spill.js";
import { step } from "./steps.js";
import { sleepRequest } from "./wait.js";
import { Waits } from "./waits.js";

const journalOf = eachHas((running: Running) => new Journal(running));
const waitsOf = eachHas((running: Running) => new Waits(journalOf(running)));
const progressOf = eachHas((running: Running) => new Progress(running));

const named = (method: string, name: unknown): string => keyOption(`job.${method}: the name`, name);
const TELL_CALLER = sql`case when dj_caller is not null then 'caller' end`;

export const workflows: WorkerFeature = {
  onClaim: () => ({
    set: sql`dj_parked = null`,
    returning: sql`nullif(job.steps is not null, false) as resumed`,
  }),
  onRunEnd: sql`steps = ${ALL_STEPS}, dj_recent_steps = null`,
  jobMethods: {
    step: (running, name, fn, options) => step(journalOf(running), name, fn, options),
    progress: (running, value) => progressOf(running).save(value),
    sleep: (running, name, until) =>
      waitsOf(running).add(sleepRequest(named("sleep", name), until)),
    receive: (running, name, message, options) =>
      waitsOf(running).add(
        receiveRequest(running.host.tables, named("receive", name), message, options),
      ),
    call: (running, name, definition, payload, options) =>
      waitsOf(running).add(
        callRequest(journalOf(running), named("call", name), definition, payload, options),
      ),
    callMany: (running, name, definition, payloads, options) =>
      waitsOf(running).add(
        callManyRequest(journalOf(running), named("callMany", name), definition, payloads, options),
      ),
  },

  marks: { complete: TELL_CALLER, giveUp: TELL_CALLER },
  reviews: { caller: { run: reviewCallers } },
  services: (host) => [sweeping(host, sweepCallers)],
  spread: descendants,
  onRetry: () => ({ set: REOPEN_CALLS }),
  keeps: callerNeeds,
};
