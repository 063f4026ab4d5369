import { eq, sql } from "drizzle-orm";
import { jobs, orders } from "../../examples/shop/schema.js";
import { finished, ORDERS } from "../lab/fixtures.js";
import { median, now } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { each, type Scenario } from "./scenario.js";

interface Plan {
  "Index Cond"?: string;
  "Shared Hit Blocks": number;
  "Shared Read Blocks": number;
  Plans?: Plan[];
}

function looksUpLink(plan: Plan): boolean {
  return Boolean(plan["Index Cond"]?.includes("order_id") || plan.Plans?.some(looksUpLink));
}

export const history: Scenario = {
  id: "history",
  title: "An order's history among 5 million jobs",
  detail: "A Drizzle join of one order to its 50 jobs, for 200 orders.",
  units: { time: "ms", buffers: "buffers" },
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, { fixture: finished }, async (run) => {
      const { db } = run;
      const historyOf = (id: number) =>
        db
          .select()
          .from(orders)
          .innerJoin(jobs, eq(jobs.orderId, orders.id))
          .where(eq(orders.id, id));
      await run.level();

      const times: number[] = [];
      for (let n = 0; n < 200; n++) {
        const start = now();
        const rows = await historyOf(((n * 499) % lab.scaled(ORDERS)) + 1);
        times.push(now() - start);
        if (rows.length === 0) throw new Error("An order had no history.");
      }

      const { rows } = await db.execute<{ "QUERY PLAN": [{ Plan: Plan }] }>(
        sql`explain (analyze, buffers, format json) ${historyOf(1).getSQL()}`,
      );
      const plan = rows[0]?.["QUERY PLAN"][0].Plan as Plan;
      const buffers = plan["Shared Hit Blocks"] + plan["Shared Read Blocks"];
      return { time: median(times), buffers, indexed: Number(looksUpLink(plan)) };
    }),
  ),
  summary: (median) => [
    `The plan ${median("ours", "indexed") ? "uses" : "does not use"} the linked column's index`,
  ],
};
