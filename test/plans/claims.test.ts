import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect } from "vitest";
import { claim } from "../../src/core/claim/claim.js";
import { specOf } from "../../src/core/define/registry.js";
import type { Position } from "../../src/core/types.js";
import { preparing } from "../../src/db/drivers/pg-prepared.js";
import { type Internals, onClient } from "../../src/db/handle.js";
import { withClient } from "../support/databases.js";
import { nextEvents } from "../support/events.js";
import { openShop, postgresTest } from "../support/shop.js";
import { buffersSoFar, measure } from "./meter.js";

const terms = { token: randomUUID(), lease: 60_000 };
const backlog = (count: number) =>
  sql`insert into jobs (name, payload) select 'mail', '{}' from generate_series(1, ${count}::int)`;

postgresTest(
  "under an old snapshot, a claim that resumes steps over the dead entries",
  async () => {
    const { db, queue, url } = await openShop();
    const spec = specOf("test", queue.define("mail"));
    await db.execute(backlog(40_000));
    const take = (size: number, resume?: Position[]) =>
      measure(db, (handle) => claim(handle, spec, size, terms, resume));

    await withClient(url, async (holder) => {
      await holder.query("begin isolation level repeatable read; select count(*) from orders");
      const done = await take(30_000);

      const resumed = await take(5, done.value.slice(-1));
      const fromHead = await take(5);
      expect(resumed.value.map(({ id }) => id)).toEqual([30_001, 30_002, 30_003, 30_004, 30_005]);
      expect(resumed.buffers).toBeLessThan(100);
      expect(fromHead.buffers).toBeGreaterThan(500);
    });
  },
);

postgresTest("a claim that was prepared on an empty table stays cheap when it fills", async () => {
  const { db, queue, url } = await openShop();
  const spec = specOf("test", queue.define("mail"));
  await db.execute(sql`alter table jobs set (autovacuum_enabled = off)`);
  await db.execute(backlog(1));
  await db.execute(sql`vacuum analyze jobs`);

  await withClient(url, async (client) => {
    const plain = drizzle(client);
    const prepared = onClient(plain as unknown as Internals, preparing(client));
    const take = () => claim(prepared, spec, 5, terms);
    expect(await take()).toHaveLength(1);
    await db.execute(backlog(40_000));

    await client.query("begin");
    const before = await buffersSoFar(plain);
    expect(await take()).toHaveLength(5);
    expect((await buffersSoFar(plain)) - before).toBeLessThan(100);
    const { rows } = await client.query(
      "select generic_plans::int from pg_prepared_statements where statement like '%claimed%'",
    );
    expect(rows).toEqual([{ generic_plans: 2 }]);
  });
});

postgresTest(
  "a notified worker claims on its own connection, and leaves the pool's settings alone",
  async () => {
    const { db, queue, worker } = await openShop({ max: 1 });
    const mail = queue.define("mail");
    const claimsOutsidePool = async () => {
      const { rows } = await db.execute(sql`
      select from pg_stat_activity
      where datname = current_database() and pid <> pg_backend_pid() and query like '%with claimed%'`);
      return rows.length;
    };
    const idle = worker({ pollInterval: "1h" }).handle(mail, () => {});
    await idle.start();

    // The pool has to be free at that very moment, so it may take a few jobs.
    await expect
      .poll(
        async () => {
          const completed = nextEvents(idle, "completed");
          await mail.enqueue(db);
          await completed;
          return claimsOutsidePool();
        },
        { timeout: 30_000 },
      )
      .toBe(1);
    expect((await db.execute(sql`show enable_seqscan`)).rows).toEqual([{ enable_seqscan: "on" }]);
  },
);
