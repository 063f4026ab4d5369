import type { Definition } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { expect } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { eventually } from "./events.js";
import type { ShopDb } from "./shop.js";

const { jobs } = schema;

export const jobRow = async (db: ShopDb, id: number) =>
  (await db.select().from(jobs).where(eq(jobs.id, id)))[0];

export const unfinished = (db: ShopDb) => db.$count(jobs, sql`finished_at is null`);

export const allFinished = (db: ShopDb) =>
  eventually(async () => expect(await unfinished(db)).toBe(0));

export const claimedPayloads = async (definition: Definition, db: ShopDb, limit = 100) =>
  (await definition.claim(db, { limit })).map((job) => job.payload);
