// Cancels that have followers, and retries from a step, beside many other callers and their children.
import { createQueue } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { expect } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { openShop, postgresTest } from "../support/shop.js";
import { budgets } from "./meter.js";

const FILL = `
  alter table jobs set (autovacuum_enabled = off);
  alter table job_steps set (autovacuum_enabled = off);
  insert into jobs (name, payload, dj_waits, dj_options)
  select 'flow', '{}', '{}', '{"timeout":[],"onCancelled":{"name":"undo","priority":0}}'
  from generate_series(1, 20000);
  insert into jobs (name, payload, dj_caller, dj_call) select 'child', '{}', id, 'b' from jobs;
  insert into job_steps (job_id, name, kind, status, attempt, details, call_order)
  select id, step.*, 1, '{}', ascii(step.name)
  from jobs, (values ('a', 'step', 'completed'), ('b', 'call', 'open')) as step(name, kind, status)
  where jobs.name = 'flow'`;

postgresTest.for(["missing", "fresh"])("they read little with statistics %s", async (stats) => {
  const { db, queue } = await openShop();
  await db.execute(FILL);
  if (stats === "fresh") await db.execute("analyze");
  queue.define("flow", { onCancelled: queue.define("undo") });
  const bare = createQueue(schema);

  const changes = {
    "a cancel": [250, (tx) => queue.cancel(tx, 1)],
    "a cancel without the definition": [250, (tx) => bare.cancel(tx, 2)],
    "a retry from a step": [500, (tx) => queue.retry(tx, 1, { from: "b" })],
    "a cancel of a follower": [250, (tx) => queue.cancel(tx, eq(schema.jobs.id, 40_001))],
  } as const;
  for (const [what, [budget, change]] of Object.entries(changes)) {
    expect(await budgets(db)(what, budget, change)).toBe(1);
  }
  const { rows } = await db.execute(sql`select count(*)::int from job_steps where job_id = 1`);
  expect(rows).toEqual([{ count: 1 }]);
});
