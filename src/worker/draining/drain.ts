// `worker.drain`: runs the jobs that are due. With a limit, it also waits for those that fall due in its time.
import { setTimeout as delay } from "node:timers/promises";
import type { Drained } from "../../types/worker.js";
import type { Host, Service } from "../hooks.js";
import { type NextDue, readNextDue } from "./next-due.js";

/** How soon a limited drain looks again for a job that is due, but is held back, as by a rate. */
const LOOK_AGAIN = 100;

/** What a drain needs of its worker. */
export interface Draining {
  host: Host;
  services: Service[];
  stopped: AbortSignal;
  /** Claims what is due, and resolves once nothing is running. It gives whether it claimed any job. */
  look(first: () => Promise<void>): Promise<boolean>;
}

export async function drain(worker: Draining): Promise<Drained> {
  const { host, stopped } = worker;
  const runServices = async (stage: Service["drainStage"]): Promise<void> => {
    for (const service of worker.services) {
      if (service.drainStage === stage && !stopped.aborted) await service.runOnce();
    }
  };

  await runServices("first");
  let next: NextDue;
  do {
    // A job may enqueue or free others, so this ends only after a complete search that finds none.
    for (let found = true; found && !stopped.aborted; )
      found = await worker.look(() => runServices("between"));
    next = await host.database.pooled((db) => readNextDue(db, host));
  } while (await waitInWindow(worker, next));
  await runServices("last");

  const first = Math.min(...next.names.map(({ at }) => at), next.leaseEnd ?? Infinity);
  return { nextDueAt: first < Infinity ? new Date(Math.max(Math.ceil(first), 0)) : undefined };
}

/** In a limited drain, waits for the next job that falls due in time. It gives false if there is none. */
async function waitInWindow(
  { host, stopped }: Draining,
  { now, names }: NextDue,
): Promise<boolean> {
  const { window, specs } = host;
  const admitted = new Set(specs.filter((spec) => window.admits(spec)).map(({ name }) => name));
  const times = names
    .filter(({ name }) => admitted.has(name))
    .map(({ at }) => (at > now ? at - now : LOOK_AGAIN));
  const wait = Math.min(...times);
  if (!window.isLimited || wait >= window.leftToStart || stopped.aborted) return false;
  await delay(Math.ceil(wait), undefined, { signal: stopped }).catch(() => {});
  return !stopped.aborted;
}
