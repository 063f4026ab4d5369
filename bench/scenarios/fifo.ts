import { drain } from "../lab/drain.js";
import { type Run, withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, type Metrics, type Scenario, versus } from "./scenario.js";

const PEERS: SystemId[] = ["graphile-tuned", "pg-boss-tuned"];
const KEYS = 1000;
const ROUNDS = 20;
const CAP = 6;

/** Drains `ROUNDS` jobs on each key, and checks that each key kept its order. */
async function drainKeys(run: Run): Promise<Metrics> {
  const keys = run.lab.scaled(KEYS);
  const jobs = keys * ROUNDS;
  // One call for each round: the peers order by enqueue time, which the jobs of one call share.
  await run.enqueue(run.payloads(jobs), keys, ({ n }) => `key-${n % keys}`);
  const { ran, metrics } = await drain(run, { jobs, concurrency: 24, cap: CAP });

  const seen = new Set<number>();
  for (const n of ran) {
    if (n >= keys && !seen.has(n - keys)) throw new Error(`Job ${n} ran before job ${n - keys}.`);
    seen.add(n);
  }
  return metrics;
}

/** Leaves one key with a job that a worker has taken, and many more behind it. */
async function holdKey(run: Run): Promise<void> {
  const first = run.lab.scaled(KEYS) * ROUNDS;
  await run.enqueue(run.payloads(1, first), 1, () => "held");
  const holder = await run.workers({ concurrency: 1, hold: true }, 1);
  holder.begin();
  if (!(await holder.reach(1, 30))) throw new Error("No worker took the key's first job.");
  await holder.kill();
  await run.enqueue(run.payloads(run.lab.scaled(100_000), first + 1), 5000, () => "held");
}

export const fifoKeys: Scenario = {
  id: "fifo",
  title: "1,000 FIFO keys",
  detail: "20 jobs on each key, concurrency 24, 6 s at most.",
  units: JOBS_A_SECOND,
  rounds: 7,
  contenders: each(["ours", ...PEERS], (lab, system) =>
    withRun(lab, system, { kind: "fifo" }, drainKeys),
  ),
  summary: (median) => versus(median, ...PEERS),
};

export const fifoHeld: Scenario = {
  id: "fifo-held",
  title: "1,000 FIFO keys beside 100,000 held jobs",
  detail: "The held jobs are older, and wait behind one running job of another key. 6 s at most.",
  units: JOBS_A_SECOND,
  contenders: each(["ours", ...PEERS], (lab, system) =>
    withRun(lab, system, { kind: "fifo" }, async (run) => {
      await holdKey(run);
      return drainKeys(run);
    }),
  ),
  summary: (median) => versus(median, ...PEERS),
};
