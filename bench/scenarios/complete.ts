import { sql } from "drizzle-orm";
import { drain } from "../lab/drain.js";
import type { Lab } from "../lab/lab.js";
import { type Run, withRun } from "../lab/run.js";
import { count } from "../systems/database.js";
import type { SystemId } from "../systems/index.js";
import type { Work } from "../systems/system.js";
import {
  DRIVERS,
  each,
  JOBS_A_SECOND,
  type Metrics,
  ofDrivers,
  ratio,
  type Scenario,
  versus,
} from "./scenario.js";

/** Drains jobs that write, and checks that each updated its order once. */
export async function drainAndCount(run: Run, size: number, work: Partial<Work>): Promise<Metrics> {
  const jobs = run.lab.scaled(size);
  await run.enqueue(run.payloads(jobs));
  const { metrics } = await drain(run, { jobs, concurrency: 24, ...work });
  const written = await count(run.db, sql`orders where total_cents = 1`);
  const completed = jobs - (await run.client.remaining());
  if (written !== completed) throw new Error(`${completed} jobs wrote ${written} orders once.`);
  return metrics;
}

const drainWrites = (size: number, work: Partial<Work>) => (lab: Lab, system: SystemId) =>
  withRun(lab, system, {}, (run) => drainAndCount(run, size, work));

export const complete: Scenario = {
  id: "complete",
  title: "Jobs that write in their completing transaction",
  detail:
    "10,000 jobs, or 4,000 for pg-boss, at concurrency 24. Each updates its order in a transaction of its own.",
  units: JOBS_A_SECOND,
  contenders: [
    ...each([...DRIVERS, "no-job"], drainWrites(10_000, { write: "each" })),
    ...each(["pg-boss-single"], drainWrites(4000, { write: "each" })),
  ],
  summary: (median) => [
    ...ratio(median("ours-validated") / median("no-job"), "the same write with no job"),
    ...ratio(median("ours-validated") / median("pg-boss-single"), "pg-boss (one job a batch)"),
    ...ofDrivers(median),
  ],
};

export const batchEach: Scenario = {
  id: "batch-each",
  title: "Batches of 500 with a write for each job",
  detail: "30,000 jobs. A batch's writes and completions commit together.",
  units: JOBS_A_SECOND,
  contenders: each(["ours", "pg-boss-tuned"], drainWrites(30_000, { write: "each", batch: 500 })),
  summary: (median) => versus(median, "pg-boss-tuned"),
};

export const batchOne: Scenario = {
  ...batchEach,
  id: "batch-one",
  title: "Batches of 500 with one write for all",
  detail:
    "100,000 jobs. One statement updates a batch's 500 orders, and commits with its completions.",
  contenders: each(["ours", "pg-boss-tuned"], drainWrites(100_000, { write: "one", batch: 500 })),
};
