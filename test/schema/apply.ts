import { createRequire } from "node:module";
import { sql } from "drizzle-orm";
import type { ShopDb } from "../support/shop.js";

// The ESM build of this entry cannot load its own dependencies.
const kit: typeof import("drizzle-kit/api") = createRequire(import.meta.url)("drizzle-kit/api");

/** The statements of the migration that drizzle-kit writes for a schema module. */
export function migrationOf(schema: Record<string, unknown>) {
  const [before, after] = [{}, schema].map((module) => kit.generateDrizzleJson(module));
  return kit.generateMigration(before, after);
}

export async function applySchema(db: ShopDb, schema: Record<string, unknown>) {
  for (const statement of await migrationOf(schema)) await db.execute(sql.raw(statement));
}
