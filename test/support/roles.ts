// Roles belong to a whole server, so tests that need one named `anon` get a server of their own.
import { createQueue, jobTables } from "drizzle-jobs";
import { beforeAll, onTestFinished, test } from "vitest";
import { applySchema } from "../schema/apply.js";
import { createDatabase, withClient } from "./databases.js";
import { PostgresServer, postgresBin } from "./postgres-server.js";
import { connect } from "./shop.js";

export const ownServerTest = test.skipIf(!postgresBin());

/** Call it once in a test file. Its tests run one at a time, and each gets the roles afresh. */
export function useOwnServer() {
  let server: PostgresServer;
  beforeAll(async () => {
    if (!postgresBin()) return;
    server = await PostgresServer.create({ fsync: "off" });
    return () => server.remove();
  });
  const onServer = (query: string) => withClient(server.url(), (client) => client.query(query));

  async function openDatabase() {
    const roles = ["anon", "anonymous", "authenticated", "staff", "worker"];
    await onServer(roles.map((role) => `create role ${role};`).join(""));
    onTestFinished(async () => void (await onServer(`drop role ${roles}`))); // after the database
    const { url, drop } = await createDatabase(server.url());
    onTestFinished(drop);
    return url;
  }
  const openQueue = async (options = {}, before = "") =>
    queueIn(await openDatabase(), options, before);
  return { openDatabase, openQueue, server: () => server };
}

/** Migrates a queue into an empty database. `before` is SQL that runs ahead of the migration. */
export async function queueIn(url: string, options = {}, before = "") {
  const db = connect(url);
  const tables = jobTables(options);
  if (before) await db.execute(before);
  await applySchema(db, { ...options, ...tables });
  const queue = createQueue(tables);
  const task = queue.define("task", { maxAttempts: 1 });
  const as = (role: string) => connect(url, { options: `-c role=${role}` });
  return { url, db, tables, queue, task, as };
}

const EVERYTHING = ["select", "insert", "update", "delete"];

/** What a worker may do to each table that it uses, as docs/deployment.md has it. */
export const WORKER_PRIVILEGES = {
  jobs: EVERYTHING,
  job_attempts: ["select", "insert"],
  job_limits: EVERYTHING,
  job_schedules: EVERYTHING,
  job_steps: EVERYTHING,
  job_messages: ["select", "insert", "delete"],
  job_chunks: ["select", "insert", "delete"],
  job_parks: EVERYTHING,
  job_workers: EVERYTHING,
};

export const WORKER_GRANTS = Object.entries(WORKER_PRIVILEGES)
  .map(([table, privileges]) => `grant ${privileges} on ${table} to worker;`)
  .join("");

/** What a Supabase project has from its start. */
export const SUPABASE_DEFAULTS =
  "alter default privileges in schema public grant all on tables to anon, authenticated";
