// With a small budget, these tables stand for ones a hundred times their size.
import { createAdmin, formatCount } from "drizzle-jobs/admin";
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { openShop, postgresTest } from "../support/shop.js";

const budget = 2_000;

/** `size` jobs that finished in the last 50 minutes, then a fifth as many due, and as many waiting. */
async function loaded(size: number, stale = false) {
  const shop = await openShop();
  await shop.db.execute(
    sql.raw(`
      alter table jobs set (autovacuum_enabled = off);
      insert into orders (customer, total_cents) values ('Ada', 1);
      insert into jobs (name, order_id, payload, status, failures, created_at, run_at, locked_at, finished_at)
      select case when n <= 3 then 'rare' else 'name-' || n % 2 end, case when n <= 3 then 1 end, '1',
        case when n % 10 = 0 then 'failed' else 'completed' end, (n % 10 = 0)::int,
        at - interval '2s', at - interval '2s', at, at
      from generate_series(1, ${size}) as n,
        lateral (select now() - (1 - n / ${size}.0) * interval '50 minutes') as t(at);
      insert into job_attempts (job_id, attempt, outcome, error, finished_at)
      select id, 1, 'threw', '{"name": "Error", "message": "No"}', finished_at
      from jobs where status = 'failed' order by id;
      ${stale ? "analyze;" : ""}
      insert into jobs (name, payload) select 'name-0', '1' from generate_series(1, ${size / 5});
      insert into jobs (name, payload, status, fifo_key)
      select 'name-1', '1', 'waiting', 'key-' || n % 50 from generate_series(1, ${size / 5}) as n;
      ${stale ? "" : "analyze"}`),
  );
  return shop;
}

/** The buffers that each reading touches. */
async function buffersAt(size: number, stale: boolean) {
  const { db, queue } = await loaded(size, stale);
  let buffers = 0;
  const execute = async (query) => {
    const { rows } = await db.execute(sql`explain (analyze, buffers, format json) ${query}`);
    const [{ Plan }] = rows[0]["QUERY PLAN"];
    buffers += Plan["Shared Hit Blocks"] + Plan["Shared Read Blocks"];
    expect(Plan["Total Cost"], "far below the cost at which JIT sets in").toBeLessThan(1_000);
    return db.execute(query);
  };
  const admin = createAdmin(queue, Object.create(db, { execute: { value: execute } }), { budget });
  const secondPage = async (filter) =>
    admin.list(filter, { after: (await admin.list(filter)).next });

  const readings = {
    stats: () => admin.stats(),
    series: () => admin.series(),
    failures: () => admin.failures(),
    job: () => admin.get(10),
    "waiting job": () => admin.get((size * 7) / 5),
    all: () => secondPage({}),
    "rare name": () => secondPage({ name: "rare", status: ["pending", "completed", "failed"] }),
    "waiting or awaiting": () => secondPage({ status: ["waiting", "awaiting"] }),
    order: () => secondPage({ link: { orderId: 1 } }),
    "completed of an order": () => secondPage({ link: { orderId: 1 }, status: "completed" }),
    ...Object.fromEntries(
      ["pending", "processing", "waiting", "completed", "failed", "cancelled"].map((status) => [
        status,
        () => secondPage({ status }),
      ]),
    ),
  };
  const result: Record<string, number> = {};
  for (const [name, read] of Object.entries(readings)) {
    buffers = 0;
    await read();
    result[name] = buffers;
  }
  return result;
}

postgresTest.for(["fresh", "from before the backlog"])(
  "no reading's work grows with the table, with statistics %s",
  { timeout: 300_000 },
  async (age) => {
    const stale = age !== "fresh";
    const [small, large] = [await buffersAt(15_000, stale), await buffersAt(90_000, stale)];
    // No index has the waiting jobs in id order, so only statistics can spare that list a sort.
    for (const name of stale ? ["waiting", "waiting or awaiting"] : []) delete small[name];
    const grown = Object.keys(small).filter((name) => large[name] > 1.5 * small[name] + 50);
    expect(grown.map((name) => `${name}: ${small[name]} to ${large[name]}`)).toEqual([]);
  },
);

postgresTest("past the budget, numbers are close and say that they are estimates", async () => {
  const { db, queue } = await loaded(30_000);
  const admin = createAdmin(queue, db, { budget: 10_000 });
  const expectNear = (value, truth) => expect(Math.abs(value / truth - 1)).toBeLessThan(0.15);

  const { names, total } = await admin.stats();
  expect(names[2].counts.completed).toEqual({ value: 3, precision: "exact" });
  for (const [state, truth] of Object.entries({ completed: 27_000, due: 6_000, waiting: 6_000 })) {
    expect(formatCount(total.counts[state])).toMatch(/^~[\d.]+K$/);
    expectNear(total.counts[state].value, truth);
  }

  const series = await admin.series({ window: "2h", points: 12 });
  const sum = (part) => series.total.reduce((all, point) => all + point[part], 0);
  expect(series.names.map(({ estimated }) => estimated)).toEqual([true, true, false]);
  expectNear(sum("completed"), 27_000);
  expectNear(sum("errors"), 3_000);
  expectNear(series.total.at(-3).completed, 5_400);
  expect(series.total.at(-3).wait).toBe(2_000);
  expect((await admin.failures()).complete).toBe(false);
});
