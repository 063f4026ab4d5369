import { mkdtemp, rm, statfs } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { TestProject } from "vitest/node";
import { createDatabase, migrateShop } from "./databases.js";
import { PostgresServer, postgresBin } from "./postgres-server.js";

declare module "vitest" {
  interface ProvidedContext {
    /** Null when there is no PostgreSQL, and the tests run on PGlite. */
    postgres: { url: string; template: string } | null;
    /** A folder that all test files of this run share. */
    sharedFolder: string;
  }
}

export default async function setup(project: TestProject) {
  const removePostgres = await setUpPostgres(project);
  const folder = await mkdtemp(join(tmpdir(), "drizzle-jobs-"));
  project.provide("sharedFolder", folder);
  return async () => {
    await Promise.all([removePostgres?.(), rm(folder, { recursive: true })]);
  };
}

/** Each test makes and drops a database, which takes half the CPU in memory. A container may have no room there. */
async function folderInMemory() {
  const space = await statfs("/dev/shm").catch(() => undefined);
  return space && space.bavail * space.bsize > 4e9 ? "/dev/shm" : undefined;
}

async function setUpPostgres(project: TestProject) {
  const given = process.env.TEST_DATABASE_URL;
  const server =
    !given && postgresBin()
      ? await PostgresServer.create(
          { fsync: "off", full_page_writes: "off", max_connections: 450 },
          await folderInMemory(),
        )
      : undefined;
  const url = given || server?.url();
  if (!url) {
    project.provide("postgres", null);
    return undefined;
  }

  const template = await createDatabase(url);
  const remove = () => (server ? server.remove() : template.drop());
  await migrateShop(template.url).catch(async (error) => {
    await remove();
    throw error;
  });
  project.provide("postgres", { url, template: template.name });
  return remove;
}
