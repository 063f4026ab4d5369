// How a handler continues after its job was parked too early.
//
// The library cannot see an `await` outside a step, so it may park a job while another branch of the handler is in
// the middle of a query. When that branch continues, the job is made due, and is claimed like any other, under its
// limits. If this process gets the claim and nobody has written to the log meanwhile, the handler resumes where it
// is. Any other worker replays it. storage/recent-parks.ts covers a process that dies before its handler continues.
import { eachHas } from "../../../each-has.js";
import type { Continuation, WorkflowRun } from "../../../worker/running/run-controls.js";
import { unpark } from "../storage/parking.js";

interface Suspended {
  handler: Continuation;
  /** Resolves to the job's `LOG_IDENTITY` once the job has been made due, or to undefined if that was not possible. */
  woken: Promise<string | undefined>;
}

const byDatabase = eachHas((_db: object) =>
  eachHas((_spec: object) => new Map<number, Suspended>()),
);

function suspendedBeside({ host, job }: WorkflowRun): Map<number, Suspended> {
  return byDatabase(host.database.app)(job.spec);
}

/** Makes this handler's parked job due, and keeps the handler ready for the claim. */
export function reclaim(handler: Continuation): void {
  const { running } = handler;
  const { id, spec } = running.job;
  const all = suspendedBeside(running);
  const suspended = { handler, woken: unpark(running) };
  all.set(id, suspended);

  // The timer must not keep the handler in memory after it has resumed.
  const held = new WeakRef(suspended);
  const forget = forgetting(all, id, held);
  void suspended.woken.then((identity) => {
    if (identity === undefined) forget();
    else setTimeout(forget, spec.timeout).unref();
  });
}

function forgetting(all: Map<number, Suspended>, id: number, held: WeakRef<Suspended>): () => void {
  return () => void (all.get(id) === held.deref() && all.delete(id));
}

/** The handler that is waiting in this process for the job of this run, if there is one. */
export async function suspendedFor(
  running: WorkflowRun,
  identity: string,
): Promise<Continuation | undefined> {
  const all = suspendedBeside(running);
  const suspended = all.get(running.job.id);
  all.delete(running.job.id);
  return suspended && (await suspended.woken) === identity ? suspended.handler : undefined;
}
