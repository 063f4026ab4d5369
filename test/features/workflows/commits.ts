import { sql } from "drizzle-orm";
import type { ShopDb } from "../../support/shop.js";
import { begin } from "../../support/transactions.js";

/**
 * Holds up the COMMIT of each transaction that adds children, which by then has its caller's row.
 * The function that it returns lets them through.
 */
export async function holdCommits(db: ShopDb, url: string) {
  await db.execute(sql`
    create function hold() returns trigger language plpgsql set lock_timeout = 0
    as 'begin perform pg_advisory_xact_lock_shared(1); return null; end';
    create constraint trigger hold after insert on jobs initially deferred
    for each row when (new.dj_caller is not null) execute function hold()`);
  const { tx, commit } = await begin(url);
  await tx.execute(sql`select pg_advisory_xact_lock(1)`);
  return commit;
}
