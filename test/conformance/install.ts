import { cp, readdir, readFile } from "node:fs/promises";
import { createRequire } from "node:module";
import { join } from "node:path";
import { installProject, lockedVersions, Project } from "../support/packed.js";

export type Major = 0 | 1;

const DRIZZLE_1 = "1.0.0-rc.6";
const TYPESCRIPT_5 = "5.9.3";
const POSTGRES_JS_3 = "3.4.12";
const WS = "8.23.4";
const OLDER = "on-postgres-3";

/** An installed app: its modules, loaded, and the migration that its drizzle-kit wrote. */
export type App = Awaited<ReturnType<typeof loadApp>>;

export const fixture = (name: string) => readFile(new URL(`app/${name}`, import.meta.url), "utf8");

/**
 * Installs the packed package beside one Drizzle version, every driver, and `extra`.
 * TEST_VERSIONS tries other versions, as in `{ "pg": "8.11.3" }`.
 */
export async function installApp(major: Major, extra: Record<string, string> = {}) {
  const locked = await lockedVersions(
    ...["drizzle-orm", "drizzle-kit", "pg", "postgres", "@electric-sql/pglite"],
    "@neondatabase/serverless",
    ...["typescript", "@types/node", "@types/pg"],
  );
  const project = await installProject({
    ...locked,
    ...(major === 1 && { "drizzle-orm": DRIZZLE_1, "drizzle-kit": DRIZZLE_1 }),
    "postgres-3": `npm:postgres@${POSTGRES_JS_3}`,
    "typescript-5": `npm:typescript@${TYPESCRIPT_5}`,
    ws: WS,
    ...extra,
    ...JSON.parse(process.env.TEST_VERSIONS ?? "{}"),
  });
  try {
    const files = {
      "index.js": await fixture("index.js"),
      "schema.js": await fixture("schema.js"),
      "drizzle.js": await fixture(`drizzle-${major}.js`),
    };
    await project.write({
      ...files,
      "on-bun.js": await fixture("on-bun.js"),
      "drizzle.config.js": kitConfig(major),
    });
    await project.run("drizzle-kit", ["generate"]);

    // A folder in which "postgres" means version 3, to the app and to the package alike.
    const older = new Project(join(project.folder, OLDER));
    await older.write(files);
    for (const [from, to] of [
      ["postgres-3", "postgres"],
      ["drizzle-jobs", "drizzle-jobs"],
    ]) {
      const path = (at: Project, name: string) => join(at.folder, "node_modules", name);
      await cp(path(project, from), path(older, to), { recursive: true });
    }
    return await loadApp(project);
  } catch (error) {
    await project.remove();
    throw error;
  }
}

/** An app that is installed already, perhaps by another process. Modules load at their first use. */
export async function loadApp(project: Project) {
  // By the runtime itself, since vitest would resolve "drizzle-jobs" to the sources.
  const load = (...path: string[]) => createRequire(import.meta.url)(join(project.folder, ...path));
  return {
    project,
    migration: await readMigration(project),
    get modules() {
      return load("index.js");
    },
    get withPostgresJs3() {
      return load(OLDER, "index.js");
    },
    get onBun() {
      return load("on-bun.js");
    },
  };
}

function kitConfig(major: Major) {
  return `export default {
    dialect: "postgresql",
    schema: "./schema.js",
    schemaFilter: ["public", "wide"],
    dbCredentials: { url: process.env.APP_DATABASE_URL },
    ${major === 0 ? 'casing: "snake_case",' : ""}
  };`;
}

async function readMigration(project: Project) {
  const names = await readdir(join(project.folder, "drizzle"), { recursive: true });
  return project.read(join("drizzle", names.filter((name) => name.endsWith(".sql"))[0]));
}
