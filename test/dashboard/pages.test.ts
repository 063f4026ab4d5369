import { createQueue, jobTables } from "drizzle-jobs";
import { createDashboard } from "drizzle-jobs/dashboard";
import { bit, integer, jsonb } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import { orders } from "../../examples/shop/schema.js";
import { shareOf } from "../../src/dashboard/parts/progress.js";
import { applySchema } from "../schema/apply.js";
import { linkIn, openDashboard } from "./support.js";

test("jobs and schedules go on over several pages", async () => {
  const { db, greet, ask } = await openDashboard();
  await greet.enqueueMany(db, Array(51).fill(0));
  await db.transaction(async (tx) => {
    for (let key = 100; key <= 300; key++) await greet.schedule(tx, key, { cron: "@daily" });
  });

  for (const [view, last] of Object.entries({ jobs: ">#1<", schedules: ">300<" })) {
    const first = await (await ask(`?view=${view}&name=greet`)).text();
    const second = await (await ask(linkIn(first, 'rel="next" href'))).text();
    expect(first).not.toContain(last);
    expect(second).toContain(last);
    expect(second.match(/scope="row"/g)).toHaveLength(1);
    expect(second).not.toContain("Next page");
    expect(await (await ask(linkIn(second, 'rel="prev" href'))).text()).toContain(
      view === "jobs" ? "51 jobs" : ">100<",
    );
  }
});

test("rows written by hand with infinite times break no page", async () => {
  const { db, ask } = await openDashboard();
  await db.execute(`
    insert into jobs (name, payload, run_at) values ('odd', '1', 'infinity'), ('odd', '1', '-infinity')`);
  for (const query of ["", "?name=odd", "?view=jobs&status=pending", "?view=job&id=2"]) {
    expect((await ask(query)).status, query).toBe(200);
  }
  expect(await (await ask("?view=job&id=1")).text()).toContain("will be due never");
});

test("the search leaves out the columns that have no index", async () => {
  const { db } = await openDashboard();
  const columns = { flags: bit({ dimensions: 3 }), notes: jsonb(), shopId: integer() };
  const tables = jobTables({ prefix: "queue_", columns });
  await applySchema(db, tables);
  const dashboard = createDashboard(createQueue(tables), db, { authorize: () => true });
  const page = await dashboard(new Request("https://shop.example/?view=search&q=101"));
  expect(await page.text()).toContain("Find by job id, shopId or name");
});

const textOf = (page: string) => page.replace(/<[^>]*>/g, "").replace(/\s+/g, " ");

test("values are found as people type them", async () => {
  const { db, queue, read } = await openDashboard();
  await db.insert(orders).overridingSystemValue().values({ id: 42, customer: "", totalCents: 1 });
  await queue.define("ship-order", { link: () => ({ orderId: 42 }) }).enqueue(db);
  const page = async (params) => textOf(await read(`?${new URLSearchParams(params)}`));

  for (const q of [
    "42",
    " #42",
    "order 42",
    "Order #42",
    "orderId=42",
    "order_id: 42",
    "order42",
  ]) {
    expect(await page({ view: "search", q }), q).toMatch(
      /Jobs with orderId 42.*ship-order #1 · Enqueued.*Now/,
    );
  }
  expect(await page({ view: "search", q: "job 1" })).toContain("Job #1");
  expect(await page({ view: "search", q: "job 42" })).toContain("Nothing found");
  expect(await page({ view: "search", q: "Ship Order" })).toContain("Jobs named ship-order");
  expect(await page({ view: "jobs", name: " ship-order ", "link.orderId": "#42 " })).toContain(
    "1 job",
  );
  expect(await page({ view: "jobs", name: "Ship-Order" })).toContain("Did you mean ship-order?");
});

test("the overview gives each name's own reason, and cuts no warning", async () => {
  const { db, queue, read } = await openDashboard();
  const limited = queue.define("limited", { limit: { rate: { max: 1, per: "1h" } } });
  await limited.enqueue(db);
  await limited.claim(db);
  await queue.define("held").pause(db);
  await db.execute(`
    insert into jobs (name, payload, created_at, run_at)
    select unnest(array['limited', 'held', 'greet', 'gret']), '1', now() - interval '5m', now() - interval '5m'`);

  const page = textOf(await read(""));
  for (const sentence of [
    /limited is 5m[^.]* behind.*limit of 1 job in 1h\. The next can start in (1h|59m)/,
    /while held is paused\./,
    /No worker has been seen to handle greet\./,
    /handle gret, and this queue does not define that name/,
    /1 more warning/,
  ]) {
    expect(page).toMatch(sentence);
  }
});

test("a job's page says how many attempts it leaves out", async () => {
  const { db, greet, read } = await openDashboard();
  await greet.enqueue(db);
  await db.execute(`
    insert into job_attempts (job_id, attempt, outcome, error)
    select 1, n, 'threw', '{"name": "Error", "message": "No"}' from generate_series(1, 130) as n`);
  expect(await read("?view=job&id=1")).toContain("30 earlier attempts went wrong too");
});

test.for([
  [0.25, 0.25],
  [40, 0.4],
  [1, 1],
  ["1%", 0.01],
  ["12.5%", 0.125],
  ["3 of 4", 0.75],
  [{ done: 1, total: 8, file: "a.csv" }, 0.125],
  [{ percent: 1 }, 0.01],
  [{ progress: 0.5 }, 0.5],
  [5_000, undefined],
  [{ done: 0, total: 0 }, undefined],
  [{ rows: 10 }, undefined],
  ["resizing", undefined],
])("the progress %j is the share %s", ([progress, share]) => {
  expect(shareOf(progress)).toBe(share);
});
