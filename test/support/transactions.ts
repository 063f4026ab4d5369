import { sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { eventually } from "./events.js";
import type { ShopDb } from "./shop.js";

/** An open transaction on a connection of its own, which the test ends when it likes. */
export async function begin(url: string) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  onTestFinished(() => client.end());
  await client.query("begin");
  return {
    tx: drizzle(client, { schema }),
    // Postgres answers the COMMIT of a failed transaction with ROLLBACK.
    commit: async () => expect((await client.query("commit")).command).toBe("COMMIT"),
    rollback: () => client.query("rollback"),
  };
}

export const someoneWaitsForLock = (db: ShopDb, count = 1) =>
  eventually(async () => {
    const { rows } = await db.execute(sql`
      select from pg_stat_activity where datname = current_database() and wait_event_type = 'Lock'`);
    expect(rows).toHaveLength(count);
  });

/** How many pages of the queue's tables and indexes `work` reads. */
export async function pagesRead(url: string, work: (tx: ShopDb) => Promise<unknown>) {
  const { tx, commit } = await begin(url);
  const read = async () => {
    const { rows } = await tx.execute(sql`
      select sum(pg_stat_get_xact_blocks_fetched(oid))::int as pages
      from pg_class where relname like 'job%'`);
    return rows[0].pages as number;
  };
  const before = await read();
  await work(tx);
  const pages = (await read()) - before;
  await commit();
  return pages;
}
