import { drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import { EARLIER } from "../systems/earlier.js";
import type { SystemId } from "../systems/index.js";
import type { Steps } from "../systems/system.js";
import { each, JOBS_A_SECOND, ratio, type Scenario, versus } from "./scenario.js";

const PEERS: SystemId[] = ["dbos", "openworkflow-100", "openworkflow-400"];

const drainSteps = (lab: Lab, system: SystemId, jobs: number, steps: Steps) =>
  withRun(lab, system, {}, async (run) => {
    await run.enqueue(run.payloads(jobs));
    const drained = await drain(run, { jobs, concurrency: 24, steps, cap: 300 });
    const stored = await run.client.checkpoints?.();
    if (stored !== jobs * steps.count) {
      throw new Error(`${jobs} jobs of ${steps.count} steps stored ${stored} steps.`);
    }
    return drained;
  });

const fiveSteps = (size: number) => async (lab: Lab, system: SystemId) =>
  (await drainSteps(lab, system, lab.scaled(size), { count: 5 })).metrics;

export const steps: Scenario = {
  id: "steps",
  title: "Jobs of five checkpointed steps",
  detail:
    "6,000 jobs at concurrency 24, and 1,000 for the peers, which have more slots. Each step gives a number.",
  units: JOBS_A_SECOND,
  contenders: [...each(["ours"], fiveSteps(6000)), ...each(PEERS, fiveSteps(1000))],
  summary: (median) => versus(median, ...PEERS),
};

export const stepWal: Scenario = {
  id: "step-wal",
  title: "One job of 443 steps of 10 kB",
  detail: "Each step gives random text, 4.43 MB in all. Less is better.",
  units: { wal: "MB of WAL", seconds: "seconds" },
  contenders: each(["ours", "ours-earlier"], async (lab, system) => {
    const large = { count: lab.scaled(443), bytes: 10_000 };
    const { walBytes, seconds } = await drainSteps(lab, system, 1, large);
    return { wal: walBytes / 1e6, seconds };
  }),
  summary: (median) =>
    Object.entries({ wal: "WAL", seconds: "time" }).flatMap(([metric, label]) =>
      ratio(median("ours", metric) / median("ours-earlier", metric), `the ${label} at ${EARLIER}`),
    ),
};
