import { drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, ours, ratio, type Scenario, versus } from "./scenario.js";

const PEERS: SystemId[] = ["graphile-tuned", "pg-boss-tuned"];

const measure = (lab: Lab, system: SystemId, held = true) =>
  withRun(lab, system, {}, async (run) => {
    const jobs = lab.scaled(300_000);
    await run.enqueue(run.payloads(jobs));
    const work = () => drain(run, { jobs, concurrency: 24, cap: 30 });
    return (await (held ? run.underSnapshot(work) : work())).metrics;
  });

export const snapshot: Scenario = {
  id: "snapshot",
  title: "Drain 300,000 under an open snapshot",
  detail: "Concurrency 24, 30 s at most. Another connection holds a repeatable-read transaction.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours", ...PEERS], measure),
    ours("free", "drizzle-jobs (no snapshot)", (lab) => measure(lab, "ours", false)),
  ],
  summary: (median) => [
    ...versus(median, ...PEERS),
    ...ratio(median("ours") / median("free"), "the rate with no snapshot"),
  ],
};
