import { drain } from "../lab/drain.js";
import { NAME } from "../lab/fixtures.js";
import { type Run, withRun } from "../lab/run.js";
import { each, type Metrics, type Scenario, versus } from "./scenario.js";

/** Drains a chain of 1,000 jobs, and checks that they ran in order. */
export async function drainChain(run: Run): Promise<Metrics> {
  const jobs = run.lab.scaled(1000);
  await run.client.addChain?.(NAME, run.payloads(jobs));
  const { ran, metrics } = await drain(run, { jobs, concurrency: 24, cap: 5 });
  const early = ran.find((n, index) => n !== index);
  if (early !== undefined) throw new Error(`Job ${early} ran before its parent.`);
  return metrics;
}

export const chain: Scenario = {
  id: "chain",
  title: "A chain of 1,000 dependent jobs",
  detail: "Each empty job waits for the one before. Concurrency 24, 5 s at most.",
  units: { rate: "links/s" },
  contenders: each(["ours", "bullmq"], (lab, system) => withRun(lab, system, {}, drainChain)),
  summary: (median) => versus(median, "bullmq"),
};
