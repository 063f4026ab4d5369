import { drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import type { Tally } from "../lab/worker-main.js";
import { type Kind, SCARCE_SLOTS } from "../systems/system.js";
import { JOBS_A_SECOND, ours, ratio, type Scenario } from "./scenario.js";

interface Load {
  kind: Kind;
  label: string;
  size: number;
  sleep?: number;
}

const LOADS: Load[] = [
  { kind: "plain", label: "No limit", size: 200_000 },
  { kind: "limited", label: "Unreached limit", size: 200_000 },
  { kind: "scarce", label: `${SCARCE_SLOTS} at once`, size: 16_000, sleep: 2 },
];

function mostAtOnce(spans: Tally["spans"]): number {
  const changes = spans.flatMap(([start, end]) => [
    { at: start, by: 1 },
    { at: end, by: -1 },
  ]);
  let running = 0;
  let most = 0;
  for (const { by } of changes.sort((a, b) => a.at - b.at)) {
    running += by;
    most = Math.max(most, running);
  }
  return most;
}

const measure =
  ({ kind, size, sleep }: Load, processes: number) =>
  (lab: Lab) =>
    withRun(lab, "ours", { kind }, async (run) => {
      const jobs = lab.scaled(size);
      await run.enqueue(run.payloads(jobs));
      const { spans, metrics } = await drain(run, {
        jobs,
        untimed: jobs / 2,
        processes,
        sleep,
        concurrency: 24,
        cap: 10,
      });
      const most = mostAtOnce(spans);
      if (most > SCARCE_SLOTS)
        throw new Error(`${most} jobs ran under a limit of ${SCARCE_SLOTS}.`);
      return metrics;
    });

export const processes: Scenario = {
  id: "processes",
  title: "One name on 1, 4 and 16 worker processes",
  detail:
    "200,000 empty jobs with no limit, or with those of `limits`. 16,000 jobs of 2 ms under a limit of 20 at once. " +
    "Concurrency 24 in each process. Only the second half of the jobs is timed, for 10 s at most, since starting 16 processes on the machine's cores takes seconds.",
  units: JOBS_A_SECOND,
  contenders: LOADS.flatMap((load) =>
    [1, 4, 16].map((count) => {
      const label = `${load.label}, ${count} ${count === 1 ? "process" : "processes"}`;
      return ours(`${load.kind}-${count}`, label, measure(load, count));
    }),
  ),
  summary: (median) =>
    LOADS.flatMap(({ kind, label }) =>
      ratio(
        median(`${kind}-16`) / median(`${kind}-4`),
        `the rate of 4, on 16: ${label.toLowerCase()}`,
      ),
    ),
};
