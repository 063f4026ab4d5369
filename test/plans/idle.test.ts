// What a worker with nothing to do costs must not depend on how many callers are parked.
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import { expect } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { withClient } from "../support/databases.js";
import { eventually, gate } from "../support/events.js";
import { postgresTest, testDatabase } from "../support/shop.js";
import { sumOf, TABLES } from "./meter.js";

const CALLERS = 20_000;

const queue = createQueue(schema);
const [caller, child, other] = ["caller", "child", "other"].map((name) => queue.define(name));
const calling = (job) => job.call("call", child);

/** Runs `use` on a pool of its own, and gives its statements and the pages that they touched. */
async function costOf(
  url: string,
  use: (db, sent: (text: string) => Promise<void>) => Promise<unknown>,
) {
  // A connection reports its counters as it ends.
  const pagesSoFar = () =>
    withClient(url, async (client) => {
      const others = `select from pg_stat_activity
        where datname = current_database() and backend_type = 'client backend' and pid <> pg_backend_pid()`;
      await eventually(async () => expect((await client.query(others)).rowCount).toBe(0));
      return sumOf(drizzle(client) as never, "pg_stat_get_blocks_fetched");
    });
  let statements = 0;
  const awaited = new Map<string, () => void>();
  const logQuery = (query: string) => {
    statements++;
    for (const [text, open] of awaited) if (query.includes(text)) open();
  };
  const before = await pagesSoFar();
  const db = drizzle(url, { logger: { logQuery } });
  await use(db, (text) => {
    const { open, opened } = gate();
    awaited.set(text, open);
    return opened;
  });
  await db.$client.end();
  return { statements, pages: (await pagesSoFar()) - before };
}

async function costs(url: string) {
  const found: Record<string, { statements: number; pages: number }> = {};
  for (const definition of [caller, other]) {
    const worker = (db) =>
      queue.worker(db, { lease: "5s", pollInterval: "1.5s" }).handle(definition, calling);
    found[`a drain of ${definition.name}`] = await costOf(url, (db) => worker(db).drain());
    found[`an idle worker of ${definition.name}`] = await costOf(url, async (db, sent) => {
      // The last of its chores to come round is the clearing of recent parks, two seconds after the sweeps.
      const [idle, cleared] = [worker(db), sent("listed as materialized")];
      await Promise.all([idle.start(), cleared]);
      await idle.stop();
    });
  }
  return found;
}

postgresTest(
  "an idle worker costs little more beside 20,000 parked callers",
  { timeout: 240_000 },
  async () => {
    const [empty, full] = [await testDatabase(), await testDatabase()];
    for (const url of [empty, full]) {
      await withClient(url, async (client) => {
        for (const table of TABLES)
          await client.query(`alter table ${table} set (autovacuum_enabled = off)`);
      });
    }
    await costOf(full, async (db) => {
      await caller.enqueueMany(db, Array(CALLERS).fill(null));
      // The end of the first drain wakes the jobs that it has just parked, and the second parks them for good.
      for (const _ of [1, 2])
        await queue.worker(db, { concurrency: 500 }).handle(caller, calling).drain();
      const { rows } = await db.execute(`
      select count(*)::int from jobs join job_steps on job_id = id
      where dj_parked ? 'calls' and watched_child_id is not null`);
      expect(rows).toEqual([{ count: CALLERS }]);
      await db.execute(`vacuum analyze ${TABLES}`);
    });

    const [none, many] = await Promise.all([costs(empty), costs(full)]);
    for (const [what, { statements, pages }] of Object.entries(many)) {
      // A poll more or less may fit in. To look at every caller would take over 100,000 pages.
      expect
        .soft(statements, `statements of ${what}`)
        .toBeLessThanOrEqual(none[what].statements + 3);
      expect.soft(pages, `pages of ${what}`).toBeLessThan(none[what].pages + 500);
    }
  },
);
