import { NAME } from "../lab/fixtures.js";
import type { Lab } from "../lab/lab.js";
import { enqueueRate, repeat } from "../lab/repeat.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import { each, JOBS_A_SECOND, ours, ratio, type Scenario, versus } from "./scenario.js";

const measure = (lab: Lab, system: SystemId, keyed = true) =>
  withRun(lab, system, { kind: keyed ? "unique" : "plain" }, async (run) => {
    const { client } = run;
    const add = (n: number) => client.add(NAME, run.payload(n), keyed ? `key-${n}` : undefined);
    let next = 0;
    const metrics = await enqueueRate(run, (milliseconds) =>
      repeat(milliseconds, () => add(next++)),
    );
    if (keyed) {
      await add(0);
      if ((await client.remaining()) !== next) throw new Error("A repeated key added a job.");
    }
    return metrics;
  });

export const unique: Scenario = {
  id: "unique",
  title: "Single enqueues with a unique key",
  detail: "16 connections for 3 s. No key is used twice, and no worker runs.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours", "graphile", "pg-boss"], measure),
    ours("plain", "drizzle-jobs (no key)", (lab) => measure(lab, "ours", false)),
  ],
  summary: (median) => [
    ...ratio(median("ours") / median("plain"), "the rate with no key"),
    ...versus(median, "pg-boss"),
    ...versus(median, "graphile"),
  ],
};
