// What the rows of workflows share. Restate and DBOS run a workflow as soon as it is created, so
// their time includes creating it, and they are compared with a contender whose time does too.
import { type DrainOptions, drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import type { Run } from "../lab/run.js";
import { SYSTEMS, type SystemId } from "../systems/index.js";
import { type Contender, type Median, type Metrics, ours, ratio } from "./scenario.js";

export type Workflows = Pick<DrainOptions, "jobs" | "steps" | "waits" | "live" | "cap">;

/** Runs workflows to their end, and checks that each of their `steps` was stored. */
export async function drainWorkflows(run: Run, options: Workflows) {
  const { jobs, steps } = options;
  const live = options.live || run.system === "restate";
  if (!live) await run.enqueue(run.payloads(jobs));
  const drained = await drain(run, { concurrency: live ? 100 : 24, cap: 300, ...options, live });
  if (steps) {
    const stored = await run.client.checkpoints?.();
    if (stored !== jobs * steps.count) {
      throw new Error(`${jobs} jobs of ${steps.count} steps stored ${stored} steps.`);
    }
  }
  return drained;
}

/** drizzle-jobs on the same clock as Restate. */
export function enqueueTimed(
  run: (lab: Lab, system: SystemId, live: boolean) => Promise<Metrics>,
): Contender {
  return ours("ours-live", "drizzle-jobs (enqueue timed)", (lab) => run(lab, "ours", true));
}

export function versusTimed(median: Median, ...peers: SystemId[]): string[] {
  return peers.flatMap((peer) =>
    ratio(median("ours-live") / median(peer), `${SYSTEMS[peer].label}, enqueue timed`),
  );
}
