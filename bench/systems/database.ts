import { type SQL, sql } from "drizzle-orm";
import { drizzle } from "drizzle-orm/node-postgres";
import type { PgDatabase, PgQueryResultHKT } from "drizzle-orm/pg-core";
import type { Work } from "./system.js";

/** Drizzle on a pool of `max` connections. Ten is pg's default. */
export function connect(url: string, max = 10) {
  return drizzle({ connection: { connectionString: url, max } });
}

/** A worker's pool. Where jobs write, each slot holds a connection, and the worker needs a few more. */
export function poolSize({ concurrency, write }: Work): number {
  return write ? concurrency + 4 : 10;
}

export type Database = ReturnType<typeof connect>;

/** Drizzle on any driver. */
export type AppDatabase = PgDatabase<PgQueryResultHKT>;

/** Opens a pool of `max` connections. */
export type Driver = (url: string, max: number) => { db: AppDatabase; close(): Promise<void> };

export const pg: Driver = (url, max) => {
  const db = connect(url, max);
  return { db, close: () => disconnect(db) };
};

export async function disconnect(db: Database): Promise<void> {
  // Dropping the database cuts connections that are still closing.
  db.$client.on("error", () => {});
  await db.$client.end();
}

export async function count(db: Database, from: SQL): Promise<number> {
  const { rows } = await db.execute(sql`select count(*) from ${from}`);
  return Number(rows[0]?.count);
}
