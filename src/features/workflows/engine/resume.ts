// How a handler continues after its job was parked too early.
//
// The library cannot see an `await` outside a step, so it may park a job while another branch of the handler is in
// the middle of a query. When that branch continues, the job is made due, and is claimed like any other, under its
// limits. If this process gets the claim and nobody has written to the log meanwhile, the handler resumes where it
// is. Any other worker replays it. storage/recent-parks.ts covers a process that dies before its handler continues.
import type { Spec } from "../../../core/hooks.js";
import { inspect } from "../../../core/settle/fence.js";
import { eachHas } from "../../../each-has.js";
import type { Host, Service } from "../../../worker/hooks.js";
import type { Continuation, WorkflowRun } from "../../../worker/running/run-controls.js";
import { repeating, restFor } from "../../../worker/services/repeating.js";
import { unpark } from "../storage/parking.js";

interface Suspended {
  handler: Continuation;
  /** Resolves to the job's `LOG_IDENTITY` once the job has been made due, or to undefined if that was not possible. */
  woken: Promise<string | undefined>;
}

const byDatabase = eachHas((_db: object) => eachHas((_spec: Spec) => new Map<number, Suspended>()));

/** The suspended handlers of one definition, by job id. All workers on the same `db` share them. */
function suspendedOf(host: Host, spec: Spec): Map<number, Suspended> {
  return byDatabase(host.database.app)(spec);
}

/** Makes this handler's parked job due, and keeps the handler ready for the claim. */
export function reclaim(handler: Continuation): void {
  const { running } = handler;
  const { host, job } = running;
  suspendedOf(host, job.spec).set(job.id, { handler, woken: unpark(running) });
}

/** The handler that is waiting in this process for the job of this run, if there is one. */
export async function suspendedFor(
  { host, job }: WorkflowRun,
  identity: string,
): Promise<Continuation | undefined> {
  const all = suspendedOf(host, job.spec);
  const suspended = all.get(job.id);
  all.delete(job.id);
  return suspended && (await suspended.woken) === identity ? suspended.handler : undefined;
}

/**
 * Frees the memory of the handlers that can no longer resume, because their jobs have been claimed elsewhere,
 * cancelled or deleted. A job keeps the token of its last claim, so the token tells.
 */
export function forgettingSuspended(host: Host): Service {
  const rest = restFor(host, host.lease);
  return repeating(host, {
    what: "check on its suspended handlers",
    drainStage: "last",
    delay: rest,
    async step() {
      const all = host.specs.flatMap((spec) => [...suspendedOf(host, spec).values()]);
      if (all.length === 0) return rest;
      const jobs = all.map(({ handler }) => handler.running.job);
      const states = await host.database.pooled((db) => inspect(db, host.tables, jobs));
      for (const [place, { id, spec }] of jobs.entries()) {
        // A job is still `processing` if its park has not been stored yet.
        if (states[place] === "pending" || states[place] === "processing") continue;
        const others = suspendedOf(host, spec);
        if (others.get(id) === all[place]) others.delete(id);
      }
      return rest;
    },
  });
}
