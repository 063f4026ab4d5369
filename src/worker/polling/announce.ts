import { sql } from "drizzle-orm";
import { notifyEach } from "../../core/notify.js";
import { execute } from "../../db/execute.js";
import type { Host } from "../seams.js";

/** Sends a topic to every worker that listens, this one included. */
export async function announce({ database, tables }: Host, topic: string): Promise<void> {
  const news = notifyEach(tables, sql`(select ${topic}::text as name) as news`);
  await database.withoutWaiting((db) => execute(db, sql`select ${news}`));
}
