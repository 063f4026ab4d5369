import type { Lab } from "../lab/lab.js";
import { type Run, withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import {
  DRIVERS,
  each,
  JOBS_A_SECOND,
  type Metrics,
  ofDrivers,
  type Scenario,
  versus,
} from "./scenario.js";
import { drainWorkflows, enqueueTimed, versusTimed } from "./workflows.js";

const fiveSteps =
  (size: number) =>
  (lab: Lab, system: SystemId, live = false) =>
    withRun(lab, system, {}, async (run) => {
      const jobs = lab.scaled(size);
      return (await drainWorkflows(run, { jobs, steps: { count: 5 }, live })).metrics;
    });

export const steps: Scenario = {
  id: "steps",
  title: "Jobs of five checkpointed steps",
  detail:
    "6,000 jobs at concurrency 24, or 100 where the enqueue is timed. Restate gets 3,000 and the other peers 1,000, and all have more slots. Each step gives a number.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours", ...DRIVERS], fiveSteps(6000)),
    ...each(["openworkflow-100"], fiveSteps(1000)),
    enqueueTimed(fiveSteps(6000)),
    ...each(["restate"], fiveSteps(3000)),
    ...each(["dbos"], fiveSteps(1000)),
  ],
  summary: (median) => [
    ...versusTimed(median, "restate", "dbos"),
    ...versus(median, "openworkflow-100"),
    ...ofDrivers(median),
  ],
};

/** One workflow of `size` steps of 1 kB, in steps a second. The run fails if it takes a minute. */
export async function oneWorkflow(run: Run, size: number): Promise<Metrics> {
  const steps = { count: run.lab.scaled(size), bytes: 1000 };
  // Only drizzle-jobs is told to wait for its job, as Restate's worker has to. DBOS calls its
  // workflow directly, and OpenWorkflow would find a new one only at its next poll.
  const live = run.system === "ours";
  const { seconds } = await drainWorkflows(run, { jobs: 1, steps, live, cap: 60 });
  return { rate: steps.count / seconds };
}

export const longWorkflow: Scenario = {
  id: "long-workflow",
  title: "One workflow of 5,000 steps of 1 kB",
  detail:
    "Each step gives random text. The time includes creating the workflow. OpenWorkflow allows a workflow only 1,000 steps.",
  units: { rate: "steps/s" },
  contenders: each(["ours", "restate", "dbos"], (lab, system) =>
    withRun(lab, system, {}, (run) => oneWorkflow(run, 5000)),
  ),
  summary: (median) => [...versus(median, "restate"), ...versus(median, "dbos")],
};

export const stepWal: Scenario = {
  id: "step-wal",
  title: "One job of 443 steps of 10 kB",
  detail: "Each step gives random text, 4.43 MB in all. Less is better.",
  units: { wal: "MB of WAL", seconds: "seconds" },
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, {}, async (run) => {
      const steps = { count: lab.scaled(443), bytes: 10_000 };
      const { walBytes, seconds } = await drainWorkflows(run, { jobs: 1, steps });
      return { wal: walBytes / 1e6, seconds };
    }),
  ),
};
