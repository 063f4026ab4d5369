import { JobsError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/pg-proxy";
import { expect } from "vitest";
import { jobAttempts, jobMessages, jobSteps, jobs, orders } from "../../examples/shop/schema.js";
import type { ShopDb } from "./shop.js";

export const allJobs = (db: ShopDb) => db.select().from(jobs).orderBy(jobs.id);

/** A job's rows of `job_steps`, by name. Of a step that was called twice, it gives the later. */
export async function stepsOf(db: ShopDb, id = 1) {
  const rows = await db.select().from(jobSteps).where(eq(jobSteps.jobId, id)).orderBy(jobSteps.try);
  return Object.fromEntries(rows.map((row) => [row.name, row]));
}

/** The messages that a job has not received. */
export function inboxOf(db: ShopDb, id = 1) {
  return db.select().from(jobMessages).where(eq(jobMessages.jobId, id)).orderBy(jobMessages.id);
}

export const allAttempts = (db: ShopDb) =>
  db.select().from(jobAttempts).orderBy(jobAttempts.jobId, jobAttempts.id);

export const statuses = async (db: ShopDb) => (await allJobs(db)).map((job) => job.status);

export const range = (length: number) => Array.from({ length }, (_, index) => index);

export async function placeOrder(db: Pick<ShopDb, "insert">) {
  const [order] = await db.insert(orders).values({ customer: "A", totalCents: 1 }).returning();
  return order.id;
}

/** Makes every lease look as it does once its holder has been silent for too long. */
export const expireLeases = (db: ShopDb) =>
  db.execute(
    sql`update ${jobs} set locked_until = now() - interval '1s' where status = 'processing'`,
  );

/** The library's error that `action` throws or rejects with. */
export async function errorOf(action: () => unknown) {
  const error = await (async () => action())().then(
    () => "nothing was thrown",
    (thrown) => thrown,
  );
  expect(error).toBeInstanceOf(JobsError);
  return error as JobsError;
}

/** The same, for an action that must send no SQL on the `db` that it is given. */
export async function refusalOf(action: (db: ReturnType<typeof drizzle>) => unknown) {
  const sent: string[] = [];
  const db = drizzle(async (query) => {
    sent.push(query);
    return { rows: [] };
  });
  const error = await errorOf(() => action(db));
  expect(sent).toEqual([]);
  return error;
}
