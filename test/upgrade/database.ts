// A database as a release left it, and the way from there to today's schema.
import { readFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { expect, onTestFinished } from "vitest";
import { migrationsFolder, withClient } from "../support/databases.js";
import { Project, root } from "../support/packed.js";
import { testDatabase } from "../support/shop.js";
import type { Version } from "./releases.js";

const DAY = 86_400_000;

/** How many of the shop's migrations each release had. */
const MIGRATIONS: Record<Version, number> = { "0.1.0": 1, "0.2.0": 6 };

/** An app in this folder, which migrates the database at `url` with drizzle-kit. */
export async function migratingApp(app: Project, url: string) {
  // drizzle-kit takes `out` as relative to where it runs, which is the checkout.
  const out = relative(root, join(app.folder, "drizzle"));
  const schema = "./examples/shop/schema.ts";
  await app.write({
    "config.json": JSON.stringify({ dialect: "postgresql", schema, out, dbCredentials: { url } }),
  });
  const kit = (command: string) =>
    new Project(root).run("drizzle-kit", [command, "--config", join(app.folder, "config.json")]);
  // drizzle-kit exits with 0 after most errors, and after a prompt that nobody answers.
  const migrate = async () =>
    expect(await kit("migrate")).toContain("migrations applied successfully");

  return {
    async migrateTo(version: Version) {
      const read = (name: string) => readFile(join(migrationsFolder, name), "utf8");
      const journal = JSON.parse(await read("meta/_journal.json"));
      // drizzle-kit skips a migration that is dated before the last one applied, and clocks differ.
      journal.entries = journal.entries
        .slice(0, MIGRATIONS[version])
        .map((entry) => ({ ...entry, when: entry.idx + 1 }));
      await app.write({ "drizzle/meta/_journal.json": JSON.stringify(journal) });
      for (const { tag } of journal.entries) {
        for (const name of [`${tag}.sql`, `meta/${tag.slice(0, 4)}_snapshot.json`])
          await app.write({ [`drizzle/${name}`]: await read(name) });
      }
      await migrate();
    },
    async upgrade() {
      expect(await kit("generate")).toContain("Your SQL migration file");
      await migrate();
      expect(await kit("generate")).toContain("No schema changes");
    },
  };
}

/** An app whose one migration is that of 0.1.0, with the fixture's rows. */
export async function oldApp() {
  const url = await testDatabase({ empty: true });
  const app = await Project.create();
  onTestFinished(() => app.remove());
  const { migrateTo, upgrade } = await migratingApp(app, url);

  await migrateTo("0.1.0");
  const fixture = await readFile(new URL("0.1.0.sql", import.meta.url), "utf8");
  await withClient(url, (client) => client.query(fixture));
  const madeAt = Date.parse(/ at (\S+)/.exec(fixture)[1]);
  await shiftDays(url, Math.floor((Date.now() - madeAt) / DAY));
  return { url, upgrade };
}

/** Moves every stored time. Whole days, so that a daily schedule's next tick is still a tick. */
export function shiftDays(url: string, days: number) {
  return withClient(url, async (client) => {
    const { rows } = await client.query(`
      select table_name as table, array_agg(column_name::text) as columns
      from information_schema.columns
      where table_schema = 'public' and data_type = 'timestamp with time zone'
      group by table_name`);
    const updates = rows.map(({ table, columns }) => {
      const moved = columns.map((name) => `${name} = ${name} + interval '${days * 24} hours'`);
      return `update ${table} set ${moved};`;
    });
    await client.query(`${updates.join("")}
      update job_limits set starts = (
        select jsonb_agg(jsonb_build_array((start ->> 0)::bigint + ${days * DAY}, start -> 1))
        from jsonb_array_elements(starts) as start
      )`);
  });
}

/** Every row of the four tables, with each value as the text that Postgres has for it. */
export function storedRows(url: string) {
  return withClient(url, async (client) => {
    const types = { getTypeParser: () => String };
    const all = async (from: string) =>
      (await client.query({ text: `select * from ${from}`, types })).rows;
    return {
      jobs: await all("jobs order by id"),
      attempts: await all("job_attempts order by id"),
      limits: await all("job_limits order by name, key"),
      schedules: await all("job_schedules order by name, key"),
    };
  });
}
