import { existsSync } from "node:fs";
import { readFile, rename, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { PGlite } from "@electric-sql/pglite";
import { createQueue, type WorkerOptions } from "drizzle-jobs";
import { drizzle, type NodePgDatabase } from "drizzle-orm/node-postgres";
import { drizzle as drizzlePglite } from "drizzle-orm/pglite";
import { migrate } from "drizzle-orm/pglite/migrator";
import pg from "pg";
import { inject, onTestFinished, test } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { createDatabase, migrationsFolder } from "./databases.js";

export const postgres = inject("postgres");

/** A test that needs several connections or processes, which PGlite cannot give. */
export const postgresTest = test.skipIf(!postgres);

export type ShopDb = NodePgDatabase<typeof schema>;

/** The URL of a new database that is dropped after the test. It has the shop's tables. */
export async function testDatabase({ empty = false } = {}) {
  if (!postgres) throw new Error("This test needs PostgreSQL. Declare it with postgresTest.");
  const database = await createDatabase(postgres.url, empty ? undefined : postgres.template);
  onTestFinished(database.drop);
  return database.url;
}

/** A `db` on a pool of its own, closed after the test. */
export function connect(url: string, config: pg.PoolConfig = {}) {
  const pool = new pg.Pool({ connectionString: url, ...config });
  onTestFinished(async () => {
    pool.on("error", () => {}); // dropping the database cuts connections that are still closing
    await pool.end();
  });
  return drizzle(pool, { schema });
}

/** The file of a migrated PGlite's data. Making it takes seconds, so the first test leaves it for the rest. */
export async function pgliteTemplate() {
  const file = join(inject("sharedFolder"), "pglite-shop.tar");
  if (!existsSync(file)) {
    const client = new PGlite();
    await migrate(drizzlePglite(client), { migrationsFolder });
    const dump = await client.dumpDataDir("none");
    await client.close();
    // Renamed into place, so that another test file never reads half of it.
    const draft = `${file}.${crypto.randomUUID()}`;
    await writeFile(draft, dump.stream());
    await rename(draft, file);
  }
  return file;
}

/** A `db` on a new PGlite with the shop's tables. */
export async function pgliteShop() {
  const client = new PGlite({ loadDataDir: new Blob([await readFile(await pgliteTemplate())]) });
  onTestFinished(() => client.close());
  return drizzlePglite(client, { schema }) as unknown as ShopDb;
}

/** A fresh shop for one test: on PostgreSQL if there is one, and on PGlite if not. */
export async function openShop(config: pg.PoolConfig = {}) {
  const url = postgres ? await testDatabase() : "";
  const db: ShopDb = url ? connect(url, config) : await pgliteShop();
  const queue = createQueue(schema);
  const logs: string[] = [];
  const log = (message: string) => void logs.push(message);

  /** A worker that logs into `logs`, and is stopped after the test. */
  const worker = (options: WorkerOptions = {}, on: ShopDb = db) => {
    const created = queue.worker(on, { logger: { warn: log, error: log }, ...options });
    onTestFinished(() => created.stop({ grace: 0 }));
    return created;
  };
  return { url, db, queue, worker, logs };
}
