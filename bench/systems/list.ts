// For contenders with no queue. A table carries their work to the worker process, which reads it
// before the clock starts.
import { sql } from "drizzle-orm";
import { connect, count, type Database, disconnect } from "./database.js";
import type { Client, Payload } from "./system.js";

/** The part of a client that keeps the list. `done` counts the work that is stored as finished. */
export async function listClient(
  db: Database,
  done: () => Promise<number>,
): Promise<Omit<Client, "active">> {
  await db.execute(sql`create table list (payload jsonb not null)`);
  const addMany = (_name: string, payloads: Payload[]) =>
    db.execute(sql`insert into list select jsonb_array_elements(${JSON.stringify(payloads)})`);
  return {
    add: (name, payload) => addMany(name, [payload]),
    addMany,
    remaining: async () => (await count(db, sql`list`)) - (await done()),
  };
}

/** Reads the list, and gives the call that works through it in `loops` loops. */
export async function listWorker(
  url: string,
  loops: number,
  work: (payload: Payload) => Promise<unknown>,
) {
  const db = connect(url);
  const { rows } = await db.execute<{ payload: Payload }>(sql`select payload from list`);
  await disconnect(db);
  const shared = rows.values();
  async function loop(): Promise<void> {
    for (const { payload } of shared) await work(payload);
  }
  return () => Promise.all(Array.from({ length: loops }, loop));
}
