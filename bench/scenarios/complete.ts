import { sql } from "drizzle-orm";
import { drain } from "../lab/drain.js";
import { withRun } from "../lab/run.js";
import { count } from "../systems/database.js";
import { each, JOBS_A_SECOND, type Scenario, versus } from "./scenario.js";

export const complete: Scenario = {
  id: "complete",
  title: "Jobs that write in their completing transaction",
  detail: "10,000 jobs, concurrency 24. Tuned pg-boss commits or fails 500 jobs as one.",
  units: JOBS_A_SECOND,
  contenders: each(["ours", "pg-boss-single", "pg-boss-tuned"], (lab, system) =>
    withRun(lab, system, {}, async (run) => {
      const jobs = lab.scaled(10_000);
      await run.enqueue(run.payloads(jobs));
      const { metrics } = await drain(run, { jobs, concurrency: 24, write: true });
      const written = await count(run.db, sql`orders where total_cents = 1`);
      const completed = jobs - (await run.client.remaining());
      if (written !== completed) throw new Error(`${completed} jobs wrote ${written} orders once.`);
      return metrics;
    }),
  ),
  summary: (median) => [...versus(median, "pg-boss-single"), ...versus(median, "pg-boss-tuned")],
};
