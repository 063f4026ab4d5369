import type { Handle } from "../../db/handle.js";
import type { EnqueueOptions } from "../../types/enqueue.js";
import type { Definition } from "../../types/queue.js";
import { enqueue, enqueueMany } from "../enqueue/enqueue.js";
import { enqueueFrom } from "../enqueue/enqueue-from.js";
import { statement } from "../enqueue/statement.js";
import type { Spec } from "../hooks.js";
import { pause, resume } from "../manage/pause.js";
import { claimJobs } from "../manual-loop.js";

/** Makes the object that `queue.define` returns. Its methods are closures, so they work when detached from it. */
export function createDefinition(spec: Spec): Definition {
  const { name, tables } = spec;

  const own: Partial<Definition> = {
    name,
    enqueue: (tx, payload, options) => enqueue(spec, tx, payload, options),
    enqueueMany: (tx, payloads, options) => enqueueMany(spec, tx, payloads, options),
    enqueueFrom: (tx, query, options) => enqueueFrom(spec, tx, query, options),
    statement: ((db: Handle, payload: unknown, options?: EnqueueOptions) =>
      statement(spec, db, payload, options)) as Definition["statement"],
    pause: (tx, options) => pause(spec, tx, options),
    resume: (tx, options) => resume(spec, tx, options),
    claim: (db, options) => claimJobs(spec, db, options),
    is: ((row) => row?.name === name) as Definition["is"],
  };
  return Object.assign(own, ...tables.features.map((feature) => feature.methods?.(spec)));
}
