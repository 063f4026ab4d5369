import { type DrainOptions, drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { type RunOptions, withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { DRIVERS, each, JOBS_A_SECOND, ofDrivers, type Scenario, versus } from "./scenario.js";

const TUNED: SystemId[] = ["graphile-tuned", "pg-boss-tuned"];

export const drainEmpty =
  (size: number, options: RunOptions, work?: Partial<DrainOptions>) =>
  (lab: Lab, system: SystemId) =>
    withRun(lab, system, options, async (run) => {
      const jobs = lab.scaled(size);
      await run.enqueue(run.payloads(jobs));
      return (await drain(run, { jobs, concurrency: 24, ...work })).metrics;
    });

export const emptyJobs: Scenario = {
  id: "drain",
  title: "Drain 100,000 empty jobs",
  detail: "Concurrency 24. Peers on defaults and the one-row loop get 20,000 jobs and 4 s.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours", ...DRIVERS, ...TUNED, "bullmq"], drainEmpty(100_000, {})),
    ...each(["graphile", "one-row", "pg-boss"], drainEmpty(20_000, {}, { cap: 4 })),
  ],
  summary: (median) => [
    ...versus(median, ...TUNED),
    ...versus(median, "bullmq"),
    ...ofDrivers(median),
  ],
};

export const emptyJobsOnNode24: Scenario = {
  id: "drain-node24",
  title: "Drain 100,000 empty jobs on Node 24",
  detail: "As `drain`, with the worker processes on Node 24.",
  units: JOBS_A_SECOND,
  onNode24: true,
  contenders: each(["ours", "graphile-tuned"], (lab, system) =>
    drainEmpty(100_000, {}, { node: lab.options.node24?.path })(lab, system),
  ),
  summary: (median) => versus(median, "graphile-tuned"),
};
