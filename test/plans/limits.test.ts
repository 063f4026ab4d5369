// The statements of limited claims, beside a backlog and a history of some 1,500 pages.
import { randomUUID } from "node:crypto";
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { createClaimer } from "../../src/core/claim/claimer.js";
import { specOf } from "../../src/core/define/registry.js";
import { reserve } from "../../src/features/limits/reservation.js";
import { openShop, postgresTest, type ShopDb } from "../support/shop.js";
import { keepPlans, measure } from "./meter.js";

const rate = { max: 10_000, per: "1m" } as const;
const key = (tenant) => tenant;
const DEFINITIONS = {
  whole: { limit: { concurrency: 1_000, rate } },
  grouped: { limit: { group: "crm", concurrency: 1_000 } },
  keyed: { keyLimit: { key, concurrency: 20, rate } },
};

const fill = (db: ShopDb) =>
  db.execute(sql`
    insert into jobs (name, payload, status, finished_at, limit_key)
    select name, '0', status, case when status = 'completed' then now() end,
      case when name = 'keyed' then (n % 10)::text end
    from unnest(array['whole', 'grouped', 'keyed']) as name,
      unnest(array['completed', 'pending']) as status, generate_series(1, 12000) as n`);

postgresTest.for([
  ["fresh statistics", (db) => fill(db).then(() => db.execute(sql`analyze jobs`))],
  ["plans from when the tables were empty", (db) => keepPlans(db).then(() => fill(db))],
])("a limited claim reads only what it takes, with %s", async ([, prepare]) => {
  const { db, queue } = await openShop();
  await db.execute(sql`alter table jobs set (autovacuum_enabled = off)`);
  await prepare(db);

  for (const [name, options] of Object.entries(DEFINITIONS)) {
    const spec = specOf("test", queue.define(name, options));
    const claimer = createClaimer(spec);
    const take = async (what, prefetch) => {
      const worker = { prefetch, payloadCap: prefetch ? 1e6 : undefined, avoidLosses: undefined };
      const terms = { token: randomUUID(), lease: 60_000, worker };
      const { value, buffers } = await measure(db, (handle) => claimer.claim(handle, 10, terms));
      expect(value.rows).toHaveLength(10);
      expect.soft(buffers, `buffers of ${what} of "${name}"`).toBeLessThan(600);
    };
    await take("a first claim", false);
    await take("a prefetch", true);
    const positions = [{ priority: 0, at: 0, id: 0 }];
    claimer.resumeAt({ positions, recent: () => Date.now() / 1_000 + 60, took: 10 });
    await take("a claim that resumes", false);
    expect((await measure(db, (handle) => reserve(handle, spec))).value).toBeDefined();
  }
});
