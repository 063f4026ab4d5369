import { createDashboard } from "../../dist/esm/dashboard/index.js";
import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import { median, now } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { each, type Scenario } from "./scenario.js";

const PAGES = { whole: "", part: "&first=101&last=200", search: "&find=row-12" };

export const trace: Scenario = {
  id: "trace",
  title: "The page of a workflow with 50,000 steps",
  detail:
    "Each step has a value of 200 bytes, one in a thousand has failed, and the last waits for a message. " +
    "From the request to the whole HTML. A run loads each page five times.",
  units: { whole: "ms for the whole trace", part: "ms for 100 steps", search: "ms for a search" },
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, {}, async (run) => {
      const queue = createQueue(schema);
      const [flow, done] = [queue.define("flow"), queue.message("done")];
      const { id } = await flow.enqueue(run.db);
      const steps = lab.scaled(50_000);
      await queue
        .worker(run.db)
        .handle(flow, async (job) => {
          for (let n = 1; n < steps; n++) {
            const work = async (): Promise<string> => {
              if (n % 1_000 === 0) throw new Error(`Row ${n} is malformed`);
              return "x".repeat(200);
            };
            await job.step(`row-${n}`, work).catch(() => {});
          }
          await job.receive("end", done);
        })
        .drain();
      await run.level();

      const handler = createDashboard(queue, run.db, { authorize: () => true });
      const metrics: Record<string, number> = {};
      for (const [page, query] of Object.entries(PAGES)) {
        const times: number[] = [];
        for (let n = 0; n < 5; n++) {
          const start = now();
          const response = await handler(
            new Request(`http://localhost/?view=job&id=${id}${query}`),
          );
          const text = await response.text();
          times.push(now() - start);
          if (!text.includes(`${steps.toLocaleString("en-US")} steps`))
            throw new Error(`The page for "${page}" does not have the job's steps.`);
        }
        metrics[page] = median(times);
      }
      return metrics;
    }),
  ),
};
