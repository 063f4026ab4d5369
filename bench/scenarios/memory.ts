import {
  backlog,
  type Fixture,
  largePayloads,
  NAME,
  OTHER_NAME,
  smallBacklog,
} from "../lab/fixtures.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import { ours, ratio, type Scenario } from "./scenario.js";

const measure = (fixture: Fixture, name: string, size: number) => (lab: Lab) =>
  withRun(lab, "ours", { fixture, names: [name] }, async (run) => {
    const jobs = lab.scaled(size);
    const workers = await run.workers({ concurrency: 24 }, jobs);
    await run.level();
    workers.begin();
    if (!(await workers.reach(jobs, 120))) throw new Error(`${jobs} jobs did not run in 120 s.`);
    return { peak: (await workers.finish()).peakBytes / 1e6 };
  });

export const memory: Scenario = {
  id: "memory",
  title: "Worker memory",
  detail:
    "Peak resident size over the first 100,000 jobs, or over 1,000 large ones. Less is better.",
  units: { peak: "MB" },
  contenders: [
    ours("small", "100,000 waiting", measure(smallBacklog, OTHER_NAME, smallBacklog.jobs)),
    ours("big", "1 million waiting", measure(backlog, OTHER_NAME, smallBacklog.jobs)),
    ours("large", "500 KB payloads", measure(largePayloads, NAME, largePayloads.jobs)),
  ],
  summary: (median) =>
    ratio(
      median("big", "peak") / median("small", "peak"),
      "the memory, with ten times as many jobs waiting",
    ),
};
