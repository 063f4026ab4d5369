// What the docs say, checked against the code where a test can tell.
import { randomUUID } from "node:crypto";
import { createQueue, jobTables } from "drizzle-jobs";
import { getTableColumns, sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs, orders } from "../../examples/shop/schema.js";
import { EVENT_NAMES } from "../../src/worker/reporting/reporter.js";
import { openShop } from "../support/shop.js";
import { codeBlocks, readPage } from "./markdown.js";

test("the claim in guarantees takes the jobs that the real one would", async () => {
  const { db, queue } = await openShop();
  const greet = queue.define("greet");
  const runAt = (payload: unknown) => (payload === "old" ? new Date(0) : undefined);
  await queue.define("other").enqueue(db, "other");
  await greet.enqueue(db, "later", { delay: "1h" });
  await greet.enqueueMany(db, ["a", "b", "old"], (payload) => ({ runAt: runAt(payload) }));

  const [{ code }] = codeBlocks("docs/guarantees.md", "sql");
  const { rows } = await db.$client.query(code, ["greet", 0, 2, randomUUID()]);

  expect(rows.map((row) => row.payload).sort()).toEqual(["a", "old"]);
  expect(await greet.claim(db, { limit: 5 })).toMatchObject([{ payload: "b" }]);
});

test("the insert in joins is an enqueue", async () => {
  const { db, queue, worker } = await openShop();
  await db.insert(orders).values({ customer: "Ada", totalCents: 1 });
  await db.execute(sql.raw(codeBlocks("docs/joins.md", "sql")[0].code));
  await worker()
    .handle(queue.define("send-receipt"), () => {})
    .drain();
  expect(await db.select().from(jobs)).toMatchObject([{ status: "completed", orderId: 1 }]);
});

test("the reference names every option, event, error code and column", async () => {
  const { db } = await openShop();
  const tables = jobTables();
  const queue = createQueue(tables);
  const greet = queue.define("greet");

  // The error for an unknown option lists the known ones.
  const unknown = { unknown: true };
  const calls = [
    () => jobTables(unknown),
    () => createQueue(tables, unknown),
    () => queue.define("other", unknown),
    () => greet.enqueue(db, null, unknown),
    () => greet.claim(db, unknown),
    () => queue.worker(db, unknown),
    () => queue.worker(db).handle(greet, () => {}, unknown),
    () => queue.worker(db).stop(unknown),
  ];
  const options: string[] = [];
  for (const call of calls) {
    const { message } = await Promise.resolve()
      .then(call)
      .catch((error) => error);
    options.push(...message.split("The options are ")[1].match(/\w+/g));
  }
  const codes = readPage("src/errors.ts").match(/(?<=\| ")[A-Z_]+/g);
  const columns = Object.values(tables).map(getTableColumns).flatMap(Object.keys);

  const documented = readPage("docs/reference.md")
    .match(/^\| [^|]+/gm)
    .join()
    .match(/\w+/g);
  const names = [...options, ...EVENT_NAMES, ...codes, ...columns];
  expect(names.filter((name) => !documented.includes(name))).toEqual([]);
});
