import { PermanentError } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { eventually } from "./events.js";
import { allJobs } from "./queue-checks.js";
import type { ShopDb } from "./shop.js";

export const NO = new PermanentError("No");

export function refuse(): never {
  throw NO;
}

export const ignore = () => {};

/** Each job as "name status". */
export const summary = async (db: ShopDb) =>
  (await allJobs(db)).map(({ name, status }) => `${name} ${status}`);

/** Gives a function that waits until a job named "undo" has been inserted, and rolled back, twice. */
export async function countTries(db: ShopDb) {
  await db.execute(sql`
    create sequence tries;
    create function count_try() returns trigger language plpgsql
      as $$ begin perform nextval('tries'); return new; end $$;
    create trigger count_try before insert on jobs
      for each row when (new.name = 'undo' and new.order_id = 1) execute function count_try()`);
  return () =>
    eventually(async () => {
      const { rows } = await db.execute(sql`select last_value::int from tries`);
      expect(rows[0].last_value).toBeGreaterThan(2);
    }, 10_000);
}
