// An enqueue runs on the app's connections, and has to leave them as it found them.
import { createQueue, jobTables } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { integer, pgEnum } from "drizzle-orm/pg-core";
import { expect, test } from "vitest";
import * as schema from "../../../examples/shop/schema.js";
import { range } from "../../support/queue-checks.js";
import { connect, openShop, postgresTest, testDatabase } from "../../support/shop.js";

postgresTest.for(["discard all", "deallocate all", "do $$ begin execute 'deallocate all'; end $$"])(
  "an enqueue prepares no statement, and works after %s",
  async (reset) => {
    const db = connect(await testDatabase(), { max: 1 });
    const mail = createQueue(schema).define("mail");
    for (const _ of range(2)) {
      for (const n of range(3)) await db.transaction((tx) => mail.enqueue(tx, n));
      expect((await db.execute(sql`select from pg_prepared_statements`)).rows).toEqual([]);
      await db.execute(sql.raw(reset));
    }
    expect(await db.$count(schema.jobs)).toBe(6);
  },
);

test("an enqueue with no options still runs the SQL that an app column has as its default", async () => {
  const { db } = await openShop();
  const tables = jobTables({ columns: { answer: integer().$defaultFn(() => sql`6 * 7`) } });
  await db.execute(sql`alter table jobs add column answer int`);
  await createQueue(tables).define("mail").enqueue(db);
  expect((await db.execute(sql`select answer from jobs`)).rows).toEqual([{ answer: 42 }]);
});

postgresTest("an enqueue outlives a migration that replaces a linked column's type", async () => {
  const db = connect(await testDatabase(), { max: 1 });
  const plan = pgEnum("plan", ["free", "paid"]);
  const tables = jobTables({ columns: { plan: plan().default("free") } });
  const mail = createQueue(tables).define("mail", { link: () => ({ plan: "paid" }) });
  for (const _ of range(2)) {
    await db.execute(sql`drop type if exists plan cascade; create type plan as enum ('free', 'paid');
      alter table jobs add column plan plan default 'free'`);
    for (const _ of range(3)) await db.transaction((tx) => mail.enqueue(tx));
  }
  expect(await db.$count(schema.jobs, sql`plan = 'paid'`)).toBe(3);
});
