// An app with the shop's schema, whose migrations are those of an earlier release. bench/upgrade.ts uses it too.
import assert from "node:assert/strict";
import { readFile } from "node:fs/promises";
import { join, relative } from "node:path";
import { migrationsFolder } from "../support/databases.js";
import { Project, root } from "../support/packed.js";
import type { Version } from "./releases.js";

/** How many of the shop's migrations each release had. */
const MIGRATIONS: Record<Version, number> = { "0.1.0": 1, "0.2.0": 6 };

export type Migrator = "drizzle-kit" | "drizzle-jobs";

/** The app is in this folder, and migrates the database at `url`. */
export async function migratingApp(app: Project, url: string) {
  // drizzle-kit takes `out` as relative to where it runs, which is the checkout.
  const out = relative(root, join(app.folder, "drizzle"));
  const schema = "./examples/shop/schema.ts";
  await app.write({
    "config.json": JSON.stringify({ dialect: "postgresql", schema, out, dbCredentials: { url } }),
  });
  const config = ["--config", join(app.folder, "config.json")];
  const kit = (command: string) => new Project(root).run("drizzle-kit", [command, ...config]);

  // drizzle-kit exits with 0 after most errors, and after a prompt that nobody answers.
  const generate = async () => assert.match(await kit("generate"), /Your SQL migration file/);
  async function migrate(by: Migrator = "drizzle-kit") {
    if (by === "drizzle-kit") return assert.match(await kit("migrate"), /applied successfully/);
    await new Project(root).run("tsx", ["src/cli/main.ts", "migrate", ...config]);
  }

  return {
    generate,
    migrate,
    async migrateTo(version: Version) {
      const read = (name: string) => readFile(join(migrationsFolder, name), "utf8");
      const journal = JSON.parse(await read("meta/_journal.json"));
      // drizzle-kit skips a migration that is dated before the last one applied, and clocks differ.
      journal.entries = journal.entries
        .slice(0, MIGRATIONS[version])
        .map((entry: { idx: number }) => ({ ...entry, when: entry.idx + 1 }));
      await app.write({ "drizzle/meta/_journal.json": JSON.stringify(journal) });
      for (const { tag } of journal.entries) {
        for (const name of [`${tag}.sql`, `meta/${tag.slice(0, 4)}_snapshot.json`])
          await app.write({ [`drizzle/${name}`]: await read(name) });
      }
      await migrate();
    },
    async upgrade(by?: Migrator) {
      await generate();
      await migrate(by);
      assert.match(await kit("generate"), /No schema changes/);
    },
  };
}
