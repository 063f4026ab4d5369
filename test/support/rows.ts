import { sql } from "drizzle-orm";
import { expect } from "vitest";
import { eventually } from "./events.js";

export const rows = async (db, text) => (await db.execute(sql.raw(text))).rows;

export const count = async (db, where = "true") =>
  (await rows(db, `select count(*)::int from jobs where ${where}`))[0].count;

export const untilCount = (db, where, expected, timeout = undefined) =>
  eventually(async () => expect(await count(db, where)).toBe(expected), timeout);

/** Each job's status, and what has been held against it. */
export const states = (db) =>
  rows(db, "select status, attempt, failures, lost_workers as lost from jobs order by id");

export const AT_FIRST_TRY = { status: "completed", attempt: 1, failures: 0, lost: 0 };

/** Adds the orders 1 to `last`. Their totals count the writes that have committed. */
export const addOrders = (db, last) =>
  rows(
    db,
    `insert into orders (customer, total_cents) select 'A', 0 from generate_series(1, ${last})`,
  );

export const credit = (tx, id) =>
  rows(tx, `update orders set total_cents = total_cents + 1 where id = ${id}`);

export const totals = async (db) =>
  (await rows(db, "select total_cents from orders order by id")).map((row) => row.total_cents);

/** Has the app's trigger run `body` before each change to a job that meets `when`. */
export const onJobUpdate = (db, when, body) =>
  rows(
    db,
    `create function app_rule() returns trigger language plpgsql as $$ begin ${body}; return new; end $$;
     create trigger app_rule before update on jobs for each row when (${when}) execute function app_rule()`,
  );
