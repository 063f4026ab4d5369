import { drain } from "../lab/drain.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, ratio, type Scenario, versus } from "./scenario.js";

const PEERS: SystemId[] = ["graphile-tuned", "pg-boss-tuned", "bullmq"];
const WORK = { sleep: 10, concurrency: 200, processes: 2 };
const IDEAL = (WORK.processes * WORK.concurrency * 1000) / WORK.sleep;
const names = Array.from({ length: 20 }, (_, index) => `name-${index}`);

export const slowHandlers: Scenario = {
  id: "slow-handlers",
  title: "10 ms handlers, 20 names, two processes",
  detail: "100,000 jobs, concurrency 200 in each process, so the ideal is 40,000 jobs/s.",
  units: JOBS_A_SECOND,
  rounds: 7,
  contenders: each(["ours", ...PEERS], (lab, system) =>
    withRun(lab, system, { names }, async (run) => {
      const jobs = lab.scaled(100_000);
      await run.enqueue(run.payloads(jobs), lab.scaled(500));
      return (await drain(run, { jobs, ...WORK })).metrics;
    }),
  ),
  summary: (median) => [...versus(median, ...PEERS), ...ratio(median("ours") / IDEAL, "the ideal")],
};
