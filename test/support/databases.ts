import { randomUUID } from "node:crypto";
import { fileURLToPath } from "node:url";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import pg from "pg";

export const migrationsFolder = fileURLToPath(new URL("../../drizzle", import.meta.url));

/** Runs `use` on a connection of its own. */
export async function withClient<T>(url: string, use: (client: pg.Client) => Promise<T>) {
  const client = new pg.Client(url);
  await client.connect();
  try {
    return await use(client);
  } finally {
    await client.end();
  }
}

/** By server. They stay open between tests, since connecting costs a third as much as making a database. */
const pools = new Map<string, pg.Pool>();

function poolOf(url: string) {
  if (!pools.has(url)) {
    const pool = new pg.Pool({ connectionString: url, allowExitOnIdle: true });
    pool.on("error", () => {}); // a test may stop its own server
    pools.set(url, pool);
  }
  return pools.get(url) as pg.Pool;
}

/**
 * Copying a template's files takes half the CPU of the default way, but forces two checkpoints. Those
 * are cheap only on a server that does not sync, and the choice came with PostgreSQL 15.
 */
const CAN_COPY_FILES = `
  select where current_setting('fsync') = 'off'
    and current_setting('server_version_num')::int >= 150000`;

/** Makes a database on the server at `serverUrl`: empty, or a copy of `template`. */
export async function createDatabase(serverUrl: string, template = "template0") {
  const name = `drizzle_jobs_${randomUUID().replaceAll("-", "")}`;
  const server = poolOf(serverUrl);
  const strategy = (await server.query(CAN_COPY_FILES)).rowCount ? "strategy file_copy" : "";
  await server.query(`create database ${name} template ${template} ${strategy}`);
  const url = new URL(serverUrl);
  url.pathname = name;
  const drop = async () => void (await server.query(`drop database ${name} with (force)`));
  return { name, url: url.href, drop };
}

/** Applies the example shop's migrations. */
export function migrateShop(url: string) {
  return withClient(url, (client) => migrate(drizzle(client), { migrationsFolder }));
}
