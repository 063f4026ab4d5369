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
        .handle(flow, (job) => job.receive("end", done))
        .drain();
      // A worker would take minutes to store them one by one.
      await run.db.execute(`
        insert into job_steps (job_id, name, kind, status, attempt, call_order, details, started_at, finished_at, value, error)
        select ${id}, 'row-' || n, 'step', case when failed then 'failed' else 'completed' end, 1, n - ${steps}, '{}',
          at, at + interval '5ms', case when not failed then to_json(repeat('x', 200)) end,
          case when failed then json_build_object('name', 'Error', 'message', 'Row ' || n || ' is malformed') end
        from generate_series(1, ${steps - 1}) as n,
          lateral (select n % 1000 = 0, now() - (${steps} - n) * interval '10ms') as step(failed, at)`);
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
