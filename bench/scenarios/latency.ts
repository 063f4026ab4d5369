import { setTimeout as sleep } from "node:timers/promises";
import { NAME } from "../lab/fixtures.js";
import type { Lab } from "../lab/lab.js";
import { median, now, percentile } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { DRIVERS, each, ofDrivers, ours, ratio, type Scenario } from "./scenario.js";

const wakeUp = (processes: number) => (lab: Lab, system: SystemId) =>
  withRun(lab, system, {}, async (run) => {
    const warmUp = lab.scaled(30);
    const jobs = warmUp + lab.scaled(200);
    const workers = await run.workers({ concurrency: 24 }, jobs, processes);
    await run.level();
    workers.begin();
    await sleep(500 * Math.sqrt(processes));

    for (let n = 0; n < jobs; n++) {
      // Only the jobs that carry their time are measured.
      await run.client.add(NAME, { ...run.payload(n), ...(n >= warmUp && { sentAt: now() }) });
      if (!(await workers.reach(n + 1, 10))) throw new Error(`Job ${n} did not start in 10 s.`);
      // Uneven, so that no worker's polling falls into step. Word of a start adds up to 10 ms.
      await sleep(15 + ((n * 13) % 21));
    }
    const { waits } = await workers.finish();
    return { p50: median(waits), p99: percentile(waits, 0.99) };
  });

export const latency: Scenario = {
  id: "latency",
  title: "Enqueue to handler start on an idle worker",
  detail: "200 jobs, one at a time, 15 to 45 ms apart, after 30 to warm up. Less is better.",
  units: { p50: "ms at p50", p99: "ms at p99" },
  rounds: 7,
  contenders: [
    ...each(["ours", ...DRIVERS, "graphile", "graphile-tuned", "pg-boss-tuned"], wakeUp(1)),
    ours("ours-16", "drizzle-jobs (16 idle workers)", (lab) => wakeUp(16)(lab, "ours")),
  ],
  summary: (median) => [
    ...["p50", "p99"].flatMap((metric) => {
      const best = Math.min(median("graphile", metric), median("graphile-tuned", metric));
      return ratio(median("ours", metric) / best, `graphile-worker's best ${metric}`);
    }),
    ...ofDrivers(median, "p50"),
  ],
};
