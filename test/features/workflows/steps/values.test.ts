import { sql } from "drizzle-orm";
import { expect, test } from "vitest";
import { stepsOf } from "../../../support/queue-checks.js";
import { openShop, pgliteShop, postgresTest } from "../../../support/shop.js";

async function stepValues(fn, otherDb?) {
  const { queue, worker, ...shop } = await openShop();
  const db = otherDb ?? shop.db;
  const load = queue.define("load", { maxAttempts: 1 });
  await load.enqueue(db);
  let given: unknown;
  await worker({}, db)
    .handle(load, async (job) => {
      given = await job.step("read", () => fn(db));
    })
    .drain();
  return [given, (await stepsOf(db)).read.value];
}

test("a step's value that only looks like a driver's result is kept whole", async () => {
  const sheet = { file: "a.csv", fields: ["n"], rows: [[1]], rowCount: 1 };
  expect(await stepValues(() => sheet)).toEqual([sheet, sheet]);
});

postgresTest("a driver's result keeps its data, and what the app added to it", async () => {
  const query = (db) => db.execute(sql`select 1 as n`);
  const data = { command: "SELECT", rowCount: 1, rows: [{ n: 1 }] };
  expect(await stepValues(query)).toEqual([data, data]);
  const [spread] = await stepValues(async (db) => ({ ...(await query(db)), _id: 7 }));
  expect(spread).toEqual({ ...data, _id: 7 });
});

test("PGlite's result, which is plain data, is stored", async () => {
  const values = await stepValues((db) => db.execute(sql`select 1 as n`), await pgliteShop());
  expect(values).toMatchObject([{ rows: [{ n: 1 }] }, { rows: [{ n: 1 }] }]);
});
