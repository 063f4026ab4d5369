import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, type Scenario } from "./scenario.js";
import { drainWorkflows, enqueueTimed, versusTimed } from "./workflows.js";

const roundTrips =
  (size: number) =>
  (lab: Lab, system: SystemId, live = false) =>
    withRun(lab, system, {}, async (run) => {
      return (await drainWorkflows(run, { jobs: lab.scaled(size), waits: true, live })).metrics;
    });

export const waits: Scenario = {
  id: "waits",
  title: "Jobs that sleep, receive a message and call a child",
  detail:
    "3,000 jobs at concurrency 24, or 100 where the enqueue is timed. Restate gets 3,000 and the other peers 1,000, and all have more slots. Each sleeps for 100 ms, asks in a step for a message that is sent 50 ms later, and calls a child.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours"], roundTrips(3000)),
    ...each(["openworkflow-100"], roundTrips(1000)),
    enqueueTimed(roundTrips(3000)),
    ...each(["restate"], roundTrips(3000)),
    ...each(["dbos-1000"], roundTrips(1000)),
  ],
  // OpenWorkflow gets no ratio, because some of its runs only measure the time cap.
  summary: (median) => versusTimed(median, "restate", "dbos-1000"),
};
