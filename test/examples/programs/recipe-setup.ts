// Stands in for examples/recipes/setup.ts. Its PGlite starts from the data of one that is migrated
// already, since making a new one takes ten times as long as any recipe.
import { readFile } from "node:fs/promises";
import { PGlite } from "@electric-sql/pglite";
import { createQueue } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/pglite";
import * as schema from "../../../examples/shop/schema.js";

const { template } = JSON.parse(process.argv[2]);
const client = new PGlite({ loadDataDir: new Blob([await readFile(template)]) });

export const db = drizzle(client, { schema });
export const close = () => client.close();
export const queue = createQueue(schema);
