import { drain } from "../lab/drain.js";
import { NAME } from "../lab/fixtures.js";
import { withRun } from "../lab/run.js";
import { each, type Scenario, versus } from "./scenario.js";

export const chain: Scenario = {
  id: "chain",
  title: "A chain of 1,000 dependent jobs",
  detail: "Each empty job waits for the one before. Concurrency 24, 5 s at most.",
  units: { rate: "links/s" },
  contenders: each(["ours", "ours-earlier", "bullmq"], (lab, system) =>
    withRun(lab, system, {}, async (run) => {
      const jobs = lab.scaled(1000);
      await run.client.addChain?.(NAME, run.payloads(jobs));
      const { ran, metrics } = await drain(run, { jobs, concurrency: 24, cap: 5 });
      const early = ran.find((n, index) => n !== index);
      if (early !== undefined) throw new Error(`Job ${early} ran before its parent.`);
      return metrics;
    }),
  ),
  summary: (median) => [...versus(median, "ours-earlier"), ...versus(median, "bullmq")],
};
