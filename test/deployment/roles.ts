// Roles belong to a whole server, so tests that need one named `anon` get a server of their own.
import { createQueue, jobTables } from "drizzle-jobs";
import { beforeAll, onTestFinished, test } from "vitest";
import { applySchema } from "../schema/apply.js";
import { createDatabase, withClient } from "../support/databases.js";
import { PostgresServer, postgresBin } from "../support/postgres-server.js";
import { connect } from "../support/shop.js";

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

/** The grants of docs/deployment.md as they were in 0.1.0, which have to stay enough. */
export const WORKER_GRANTS = `
  grant select, insert, update, delete on jobs, job_limits, job_schedules to worker;
  grant select, insert on job_attempts to worker;`;

export const ALL_TABLES = ["jobs", "job_attempts", "job_limits", "job_schedules"];

/** What a Supabase project has from its start. */
export const SUPABASE_DEFAULTS =
  "alter default privileges in schema public grant all on tables to anon, authenticated";
