import { enqueue, enqueueMany } from "./core/enqueue.js";
import { enqueueFrom } from "./core/enqueue-from.js";
import { claimJobs } from "./core/own-loop.js";
import { setPaused } from "./core/pause.js";
import type { Spec } from "./core/spec.js";
import { checkHandle, type Handle } from "./db/handle.js";
import { schedule, unschedule } from "./features/cron/schedules.js";
import { waitFor } from "./features/results/wait-for.js";
import type { Definition } from "./types/queue.js";

/** What `define` returns. Its methods are closures, so they work detached. */
export function createDefinition(spec: Spec): Definition {
  const { name, tables } = spec;
  const pause = async (method: string, tx: Handle, paused: boolean): Promise<void> => {
    checkHandle(`${method} of "${name}"`, tx);
    await setPaused(tx, tables, name, paused);
  };

  return {
    name,
    enqueue: (tx, payload, options) => enqueue(spec, tx, payload, options),
    enqueueMany: (tx, payloads, options) => enqueueMany(spec, tx, payloads, options),
    enqueueFrom: (tx, query, options) => enqueueFrom(spec, tx, query, options),
    waitFor: (db, id, options) => waitFor(spec, db, id, options),
    schedule: (tx, key, options) => schedule(spec, tx, key, options),
    unschedule: (tx, key) => unschedule(spec, tx, key),
    pause: (tx) => pause("pause", tx, true),
    resume: (tx) => pause("resume", tx, false),
    claim: (db, options) => claimJobs(spec, db, options),
    is: ((row) => row?.name === name) as Definition["is"],
  };
}
