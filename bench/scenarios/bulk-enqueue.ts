import type { Lab } from "../lab/lab.js";
import { now } from "../lab/numbers.js";
import { type RunOptions, withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, type Scenario, versus } from "./scenario.js";

// Tuning changes the peers' workers, and not how they insert.
const PEERS: SystemId[] = ["graphile", "pg-boss", "bullmq"];

export const enqueueInBulk = (options: RunOptions) => (lab: Lab, system: SystemId) =>
  withRun(lab, system, options, async (run) => {
    const [warmUp, jobs] = [lab.scaled(5000), lab.scaled(100_000)];
    await run.enqueue(run.payloads(warmUp));
    const payloads = run.payloads(jobs, warmUp);
    await run.level();

    const elapsed = await run.profiled(async () => {
      const start = now();
      await run.enqueue(payloads);
      return now() - start;
    });
    const stored = (await run.client.remaining()) - warmUp;
    if (stored !== jobs) throw new Error(`${stored} of ${jobs} jobs were stored.`);
    return { rate: (jobs / elapsed) * 1000 };
  });

export const bulkEnqueue: Scenario = {
  id: "bulk-enqueue",
  title: "Bulk enqueue",
  detail: "100,000 jobs in calls of 5,000. A link costs a foreign-key check and an index entry.",
  units: JOBS_A_SECOND,
  contenders: each(["ours", "ours-linked", ...PEERS], enqueueInBulk({})),
  summary: (median) => versus(median, ...PEERS),
};
