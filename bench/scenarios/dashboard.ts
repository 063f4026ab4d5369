import { createDashboard } from "../../dist/esm/dashboard/index.js";
import { createQueue } from "../../dist/esm/index.js";
import * as schema from "../../examples/shop/schema.js";
import type { Fixture } from "../lab/fixtures.js";
import { median, now } from "../lab/numbers.js";
import { withRun } from "../lab/run.js";
import { each, type Scenario } from "./scenario.js";

/** The hardest table for the charts, since their hour holds all of it. */
const busyHour: Fixture = {
  name: "busy_hour",
  jobs: 5_000_000,
  insert: (count, orders) => `
    insert into jobs (name, order_id, payload, status, attempt, failures, created_at, run_at, locked_at, finished_at)
    select 'name-' || abs(hashint4(n) % 10), n % ${orders} + 1, jsonb_build_object('n', n),
      case when n % 100 = 0 then 'failed' else 'completed' end, 1, (n % 20 = 0)::int,
      at - interval '1s', at - interval '1s', at, at
    from generate_series(1, ${count}) as n,
      lateral (select now() - (1 - n / ${count}.0) * interval '20 minutes') as finished(at);
    insert into job_attempts (job_id, attempt, outcome, error, finished_at)
    select id, 1, 'threw', jsonb_build_object('name', 'Error', 'message', 'No order ' || order_id), finished_at
    from jobs where failures > 0 order by id;
    update jobs set dj_caller = 1, dj_call = 'parts' where id between 2 and ${Math.ceil(count / 50) + 1};
    insert into job_steps (job_id, name, kind, status, attempt, call_order, details)
    values (1, 'parts', 'callMany', 'open', 1, 1, '{"job": "part", "ids": [[2, ${Math.ceil(count / 50) + 1}]]}');
    insert into jobs (name, payload)
    select 'name-' || n % 3, '{}' from generate_series(1, ${Math.ceil(count / 5)}) as n`,
};

const PAGES = {
  overview: "",
  failures: "?view=failures",
  list: "?view=jobs&status=failed",
  waiting: "?view=jobs&status=waiting",
  job: "?view=job&id=100",
  caller: "?view=job&id=1",
};

export const dashboard: Scenario = {
  id: "dashboard",
  title: "The dashboard over 6 million jobs",
  detail:
    "Ten names. 5 million jobs finished within the last hour, and a million are due. " +
    "From the request to the whole HTML, with nothing cached by the dashboard. A run loads each page five times.",
  units: {
    overview: "ms for the overview",
    failures: "ms for failures",
    list: "ms for a list",
    waiting: "ms for the waiting jobs",
    job: "ms for a job",
    caller: "ms for one with 100,000 children",
  },
  contenders: each(["ours"], (lab, system) =>
    withRun(lab, system, { fixture: busyHour }, async (run) => {
      const handler = createDashboard(createQueue(schema), run.db, { authorize: () => true });
      await run.level();

      const metrics: Record<string, number> = {};
      for (const [page, query] of Object.entries(PAGES)) {
        const times: number[] = [];
        for (let n = 0; n < 5; n++) {
          const start = now();
          const response = await handler(new Request(`http://localhost/${query}`));
          await response.text();
          times.push(now() - start);
          if (!response.ok) throw new Error(`The ${page} page answered ${response.status}.`);
        }
        metrics[page] = median(times);
      }
      return metrics;
    }),
  ),
};
