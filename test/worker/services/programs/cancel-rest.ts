// Cancels every job after one id, and prints how many of them a worker had claimed.
import { createQueue } from "drizzle-jobs";
import { sql } from "drizzle-orm";
import * as schema from "../../../../examples/shop/schema.js";
import { appPool } from "../../../support/app-pool.js";

const [url, after] = process.argv.slice(2);
const { db, end } = appPool("pg", url, 1);
const queue = createQueue(schema);
const claimed = await queue.cancel(db, sql`id > ${after} and status = 'processing'`);
await queue.cancel(db, sql`id > ${after}`);
await end();
process.stdout.write(String(claimed));
