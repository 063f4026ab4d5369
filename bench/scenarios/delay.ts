// Rows with a network's delay between the worker and its server, which shows the round trips.
import type { Lab } from "../lab/lab.js";
import { type Run, withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { chain, drainChain } from "./chain.js";
import { complete, drainAndCount } from "./complete.js";
import { DRIVERS, each, type Metrics, type Scenario, versus } from "./scenario.js";
import { oneWorkflow } from "./steps.js";

const MEASURED = { delay: "ms each way" };

const delayed = (measure: (run: Run) => Promise<Metrics>) => (lab: Lab, system: SystemId) =>
  withRun(lab, system, {}, async (run) => {
    const delay = await run.delayWorkers(1);
    return { ...(await measure(run)), delay };
  });

export const delayComplete: Scenario = {
  ...complete,
  id: "delay-complete",
  title: "Jobs that write, with 1 ms each way",
  detail:
    "As `complete`, but 1,500 jobs at concurrency 4, so that round trips set the rate and the cores do not.",
  units: { ...complete.units, ...MEASURED },
  contenders: each(
    [...DRIVERS, "no-job", "pg-boss-single"],
    delayed((run) => drainAndCount(run, 1500, { write: "each", concurrency: 4 })),
  ),
};

const ENGINES: SystemId[] = ["restate", "dbos", "openworkflow-100"];

export const delaySteps: Scenario = {
  id: "delay-steps",
  title: "A workflow's steps, with 1 ms each way",
  detail: "As `long-workflow`, but 500 steps.",
  units: { rate: "steps/s", ...MEASURED },
  contenders: each(
    ["ours", ...ENGINES],
    delayed((run) => oneWorkflow(run, 500)),
  ),
  summary: (median) => versus(median, ...ENGINES),
};

export const delayChain: Scenario = {
  ...chain,
  id: "delay-chain",
  title: "A chain of jobs, with 1 ms each way",
  detail: "As `chain`: 1,000 empty jobs that each wait for the one before, 5 s at most.",
  units: { ...chain.units, ...MEASURED },
  contenders: each(["ours", "bullmq"], delayed(drainChain)),
};
