import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate } from "drizzle-orm/node-postgres/migrator";
import pg from "pg";
import { expect, onTestFinished } from "vitest";
import { migrationsFolder, withClient } from "../../support/databases.js";
import { testDatabase } from "../../support/shop.js";
import { definitions } from "../../upgrade/database.js";
import { useApps } from "../app.js";

export const BREAK = "--> statement-breakpoint\n";

/** The texts of the shop's migrations. The first is the schema of 0.1.0. */
export const SHOP = readdirSync(migrationsFolder)
  .filter((name) => name.endsWith(".sql"))
  .map((name) => readFileSync(join(migrationsFolder, name), "utf8"));

/** Leaves out each index that is made and then dropped, as drizzle-kit does when it generates one file. */
function withoutInterimIndexes(statements: string[]) {
  const kept: string[] = [];
  for (const statement of statements) {
    const dropped = statement.match(/^DROP INDEX ("\w+")/)?.[1];
    const made = kept.findIndex((earlier) => earlier.includes(`INDEX ${dropped} ON`));
    if (made < 0) kept.push(statement);
    else kept.splice(made, 1);
  }
  return kept;
}

/** All that has changed since 0.1.0, as one file. */
export const UPGRADE = withoutInterimIndexes(SHOP.slice(1).join(BREAK).split(BREAK)).join(BREAK);

const ROWS = `
  insert into orders (customer, total_cents) values ('Ada', 1), ('Ben', 2);
  insert into jobs (name, payload, order_id, unique_key, fifo_key) values ('task', '1', 1, 'held', 'held')`;

function filesOf(migrations: string[]) {
  const entries = migrations.map((_, idx) => ({ idx, when: idx + 1, tag: `step_${idx}` }));
  return {
    "drizzle/meta/_journal.json": JSON.stringify({ entries }),
    ...Object.fromEntries(entries.map(({ idx, tag }) => [`drizzle/${tag}.sql`, migrations[idx]])),
  };
}

/** A connection that stays open until the test ends. */
export async function session(url: string) {
  const client = new pg.Client(url).on("error", () => {});
  await client.connect();
  onTestFinished(() => client.end());
  return async (text: string) => (await client.query(text)).rows;
}

/** Call it once in a test file. */
export function useMigrations() {
  const { folderWith } = useApps();

  /** An app whose database has the schema of 0.1.0 and a few rows, and whose other migrations are `pending`. */
  return async function appWith(pending: string[], given?: string) {
    const url = given ?? (await testDatabase({ empty: true }));
    const config =
      "export default { dialect: 'postgresql', dbCredentials: { url: process.env.DATABASE_URL } };";
    const app = await folderWith(
      {
        "package.json": '{ "type": "module" }',
        "drizzle.config.js": config,
        ...filesOf([SHOP[0]]),
      },
      url,
    );
    const folder = join(app.project.folder, "drizzle");
    /** It runs the migrator that `drizzle-kit migrate` runs. */
    const byDrizzle = (at = url) =>
      withClient(at, (client) => migrate(drizzle(client), { migrationsFolder: folder }));
    const setPending = (texts: string[]) => app.project.write(filesOf([SHOP[0], ...texts]));

    await byDrizzle();
    const query = await session(url);
    await query(ROWS);
    await setPending(pending);

    /** Expects the schema and the journal that Drizzle's own migrator makes of the same files. */
    async function expectMigrated() {
      const twin = await testDatabase({ empty: true });
      await byDrizzle(twin);
      expect(await definitions(url)).toEqual(await definitions(twin));
      const journal = "select hash, created_at from drizzle.__drizzle_migrations order by id";
      expect(await query(journal)).toEqual(await (await session(twin))(journal));
    }
    async function migrates() {
      const ended = await app.run("migrate");
      expect(ended.code, ended.stderr).toBe(0);
      await expectMigrated();
      return ended;
    }
    return { ...app, url, folder, query, byDrizzle, setPending, expectMigrated, migrates };
  };
}
