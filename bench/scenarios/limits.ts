import { drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { withRun } from "../lab/run.js";
import type { SystemId } from "../systems/index.js";
import type { Kind } from "../systems/system.js";
import { drainEmpty } from "./drain.js";
import {
  each,
  JOBS_A_SECOND,
  type Median,
  ours,
  ratio,
  type Scenario,
  versus,
} from "./scenario.js";

const CAP = 5;
const PLAIN = "drizzle-jobs (no limit)";

const ofPlain = (median: Median) =>
  ratio(median("ours") / median("plain"), "the rate with no limit");

const drainName = (kind: Kind) => drainEmpty(100_000, { kind }, { cap: CAP });

export const limits: Scenario = {
  id: "limits",
  title: "Jobs under limits that are never reached",
  detail:
    "100,000 empty jobs, concurrency 24, 5 s at most. Across all workers, a million may run at once and a million may start each second.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours", "bullmq"], drainName("limited")),
    ours("plain", PLAIN, (lab) => drainName("plain")(lab, "ours")),
  ],
  summary: (median) => [...versus(median, "bullmq"), ...ofPlain(median)],
};

const drainTenants = (lab: Lab, system: SystemId, kind: Kind = "tenants") =>
  withRun(lab, system, { kind }, async (run) => {
    const [jobs, tenants] = [lab.scaled(50_000), lab.scaled(1000)];
    await run.enqueue(run.payloads(jobs).map((job) => ({ ...job, tenant: `t${job.n % tenants}` })));
    return (await drain(run, { jobs, concurrency: 24, cap: CAP })).metrics;
  });

export const tenants: Scenario = {
  id: "tenants",
  title: "1,000 tenants that may each run two jobs",
  detail: "50 empty jobs for each tenant, enqueued in turns. Concurrency 24, 5 s at most.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each(["ours", "pg-boss-slots", "pg-boss-1000"], drainTenants),
    ours("plain", PLAIN, (lab) => drainTenants(lab, "ours", "plain")),
  ],
  summary: (median) => [
    ...versus(median, "pg-boss-slots"),
    ...versus(median, "pg-boss-1000"),
    ...ofPlain(median),
  ],
};
