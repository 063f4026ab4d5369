import { fileURLToPath } from "node:url";
import { migrate as migratePg } from "drizzle-orm/node-postgres/migrator";
import { drizzle as drizzlePglite } from "drizzle-orm/pglite";
import { migrate as migratePglite } from "drizzle-orm/pglite/migrator";
import { connect } from "./connect.js";
import type { Db } from "./db.js";
import * as schema from "./schema.js";

const migrationsFolder = fileURLToPath(new URL("../../drizzle", import.meta.url));

/** Opens and migrates the database at `url`, or else a Postgres inside this process. */
export async function openDatabase(url?: string): Promise<{ db: Db; close(): Promise<void> }> {
  if (url) {
    const db = connect(url);
    await migratePg(db, { migrationsFolder });
    return { db, close: () => db.$client.end() };
  }
  const db = drizzlePglite({ schema });
  await migratePglite(db, { migrationsFolder });
  return { db, close: () => db.$client.close() };
}
