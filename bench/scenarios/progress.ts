import { drain } from "../lab/drain.js";
import { withRun } from "../lab/run.js";
import { each, JOBS_A_SECOND, type Scenario, versus } from "./scenario.js";

export const progress: Scenario = {
  id: "progress",
  title: "Jobs that report their progress once",
  detail: "30,000 jobs, concurrency 24. Each handler awaits its report.",
  units: JOBS_A_SECOND,
  contenders: each(["ours", "bullmq"], (lab, system) =>
    withRun(lab, system, {}, async (run) => {
      const jobs = lab.scaled(30_000);
      await run.enqueue(run.payloads(jobs));
      const { completed, metrics } = await drain(run, { jobs, concurrency: 24, progress: true });
      const stored = (await run.client.progressed?.()) ?? 0;
      if (stored < completed)
        throw new Error(`${stored} of ${completed} jobs stored their progress.`);
      return metrics;
    }),
  ),
  summary: (median) => versus(median, "bullmq"),
};
