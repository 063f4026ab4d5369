// Every recipe uses the example shop's tables, on a Postgres inside this process.
// Run a recipe with `npx tsx examples/recipes/cron.ts`. Its last comment shows what it prints.
import { createQueue } from "drizzle-jobs";
import { openDatabase } from "../shop/demo-db.js";
import * as schema from "../shop/schema.js";

export const { db, close } = await openDatabase();
export const queue = createQueue(schema);
