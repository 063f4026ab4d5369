// The single enqueue's short cuts: a bare INSERT, and a prepared statement.
import { createQueue, jobTables } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { integer, pgEnum } from "drizzle-orm/pg-core";
import { describe, expect, onTestFinished, test, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { migrateShop } from "../support/databases.js";
import { pgbouncerProgram, startPgbouncer } from "../support/pgbouncer.js";
import { PostgresServer, postgresBin } from "../support/postgres-server.js";
import { range } from "../support/queue-checks.js";
import { connect, openShop, postgresTest, testDatabase } from "../support/shop.js";

/** From a new copy of the library, which knows nothing of earlier tests' connections. */
async function defineMail() {
  vi.resetModules();
  const library = await import("drizzle-jobs");
  return library.createQueue(schema).define("mail");
}

async function preparedRuns(db) {
  const { rows } = await db.execute(sql`
    select coalesce(sum(generic_plans + custom_plans), 0)::int as runs from pg_prepared_statements`);
  return rows[0].runs;
}

describe.for(["tx", "db"])("an enqueue on a %s", (kind) => {
  const on = (db, work) => (kind === "tx" ? db.transaction(work) : work(db));

  postgresTest("is prepared from the second time on, and outlives a migration", async () => {
    const db = connect(await testDatabase(), { max: 1 });
    const mail = await defineMail();
    for (const n of range(8)) await on(db, (handle) => mail.enqueue(handle, n));
    await db.execute(sql`alter table jobs add column note text default 'new'`);
    const { id } = await on(db, (handle) => mail.enqueue(handle, 8));

    expect(await preparedRuns(db)).toBe(8);
    const { rows } = await db.execute(sql`select payload, note from jobs where id = ${id}`);
    expect(rows).toEqual([{ payload: 8, note: "new" }]);
  });

  postgresTest.for(["discard all", "deallocate all"])("works after %s", async (reset) => {
    const db = connect(await testDatabase(), { max: 1 });
    const mail = await defineMail();
    for (const _ of range(2)) {
      for (const n of range(3)) await on(db, (handle) => mail.enqueue(handle, n));
      await db.execute(sql.raw(reset));
    }
    expect(await db.$count(schema.jobs)).toBe(6);
  });

  test.skipIf(!postgresBin() || !pgbouncerProgram())(
    "is not prepared behind PgBouncer",
    async () => {
      const server = await PostgresServer.create({ fsync: "off" });
      onTestFinished(() => server.remove());
      await migrateShop(server.url());
      const pgbouncer = await startPgbouncer(server);
      onTestFinished(() => pgbouncer.remove());
      const db = connect(pgbouncer.url);
      const mail = await defineMail();

      await Promise.all(range(60).map((n) => on(db, (handle) => mail.enqueue(handle, n))));
      await on(db, (handle) => mail.enqueue(handle, 60));
      expect(await db.$count(schema.jobs)).toBe(61);
      expect(await preparedRuns(db)).toBe(0);
    },
  );
});

postgresTest("a statement that was dropped unseen is not used again", async () => {
  const db = connect(await testDatabase(), { max: 1 });
  const mail = await defineMail();
  for (const n of range(3)) await mail.enqueue(db, n);
  await db.execute(sql`do $$ begin execute 'deallocate all'; end $$`);

  await mail.enqueue(db, 3);
  await db.transaction(async (tx) => {
    for (const n of [4, 5]) await mail.enqueue(tx, n);
  });
  expect(await db.$count(schema.jobs)).toBe(6);
});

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
