// The library cannot see an await that is no step, so a job may be parked while its handler is in the
// middle of a read. When that handler goes on, the job is made due, and is claimed like any other, under its
// limits. If the claim comes to this process and nobody has written to the log meanwhile, the handler
// goes on where it is. Any other worker replays it.
import { eachHas } from "../../../each-has.js";
import type { Continuation, WorkflowRun } from "../../../worker/running/run-controls.js";
import { unpark } from "../storage/parking.js";

interface Suspended {
  handler: Continuation;
  /** The `LOG_IDENTITY` of the job, or nothing if it was not woken. */
  woken: Promise<string | undefined>;
}

const byDatabase = eachHas((_db: object) =>
  eachHas((_spec: object) => new Map<number, Suspended>()),
);

function suspendedBeside({ host, job }: WorkflowRun): Map<number, Suspended> {
  return byDatabase(host.database.app)(job.spec);
}

export function takeBack(handler: Continuation): void {
  const { running } = handler;
  const { id, spec } = running.job;
  const all = suspendedBeside(running);
  const suspended = { handler, woken: unpark(running) };
  all.set(id, suspended);

  // The timer must not keep the handler in memory once it has gone on.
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
