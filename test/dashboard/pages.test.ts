import { createQueue, jobTables } from "drizzle-jobs";
import { createDashboard } from "drizzle-jobs/dashboard";
import { bit, integer, jsonb } from "drizzle-orm/pg-core";
import { expect, onTestFinished, test, vi } from "vitest";
import { applySchema } from "../schema/apply.js";
import { openDashboard, SAME_ORIGIN } from "./support.js";

const linkIn = (page: string, before: string) =>
  page.match(new RegExp(`${before}="(.*?)"`))?.[1].replaceAll("&amp;", "&");

test("a change that runs out of time offers to go on with the same jobs", async () => {
  const { db, greet, ask, statuses } = await openDashboard();
  await greet.enqueueMany(db, Array(1_200).fill(0));
  const question = await (await ask("?view=confirm&action=cancel&name=greet")).text();
  await greet.enqueue(db, "later");

  let looks = 0;
  const afterOneBatch = Object.defineProperty({}, "aborted", { get: () => looks++ > 0 });
  const timeout = vi.spyOn(AbortSignal, "timeout").mockReturnValueOnce(afterOneBatch);
  onTestFinished(() => timeout.mockRestore());
  const submit = async (page: string) => {
    const { headers } = await ask(linkIn(page, 'method="post" action'), SAME_ORIGIN);
    return (await ask(headers.get("location"))).text();
  };

  const halfway = await submit(question);
  expect(halfway).toMatch(/Cancelled 1,000 jobs\..*Cancel 200 more jobs\?/s);
  expect(await submit(halfway)).toContain("Cancelled 200 jobs.");
  expect((await statuses()).filter((status) => status !== "cancelled")).toEqual(["pending"]);
});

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
