import { drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, type Scenario, versus } from "./scenario.js";

const PEERS: SystemId[] = ["dbos", "dbos-1000", "openworkflow-100", "openworkflow-400"];

const roundTrips = (size: number) => (lab: Lab, system: SystemId) =>
  withRun(lab, system, {}, async (run) => {
    const jobs = lab.scaled(size);
    await run.enqueue(run.payloads(jobs));
    return (await drain(run, { jobs, concurrency: 24, waits: true, cap: 300 })).metrics;
  });

export const waits: Scenario = {
  id: "waits",
  title: "Jobs that sleep, receive a message and call a child",
  detail:
    "3,000 jobs at concurrency 24, and 1,000 for the peers, which have more slots. Each sleeps for 100 ms, asks in a step for a message that is sent 50 ms later, and calls a child.",
  units: JOBS_A_SECOND,
  contenders: [...each(["ours"], roundTrips(3000)), ...each(PEERS, roundTrips(1000))],
  summary: (median) => versus(median, ...PEERS),
};
