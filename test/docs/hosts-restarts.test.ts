// What restarts around an app: PostgreSQL, and a worker under a file watcher.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, vi } from "vitest";
import { connect as connectShop } from "../../examples/shop/connect.js";
import * as schema from "../../examples/shop/schema.js";
import { withClient } from "../support/databases.js";
import { eventually } from "../support/events.js";
import { Project, root } from "../support/packed.js";
import { allJobs } from "../support/queue-checks.js";
import { openShop, postgresTest, testDatabase } from "../support/shop.js";
import { loadBlock } from "./load.js";

const fromDocs = (page, file) => async () =>
  (await loadBlock(`docs/${page}`, file, { "./schema.js": schema })).db;

// An error with no listener is uncaught, which fails the run.
postgresTest.for([
  ["getting-started.md", fromDocs("getting-started.md", "db.ts")],
  ["Supabase", fromDocs("hosts.md", "supabase.ts")],
  ["Next.js", fromDocs("hosts.md", "next.ts")],
  ["the example shop", connectShop],
])("the db of %s outlives its connections", async ([, open]) => {
  const url = await testDatabase();
  vi.stubEnv("DATABASE_URL", url);
  const logged = vi.spyOn(console, "error").mockImplementation(() => {});
  const db = await open(url);
  onTestFinished(async () => {
    await db.$client.end();
    delete globalThis.db;
    vi.unstubAllEnvs();
    logged.mockRestore();
  });

  const cut = db.transaction(async (tx) => {
    await db.execute(sql`select`); // on a second connection, which is idle afterwards
    await withClient(url, (client) =>
      client.query(`select pg_terminate_backend(pid, 10000) from pg_stat_activity
        where datname = current_database() and pid <> pg_backend_pid()`),
    );
    await eventually(() => expect(logged).toHaveBeenCalled());
    await tx.execute(sql`select`);
  });
  await expect(cut).rejects.toThrow("Failed query");
  expect(await allJobs(db)).toEqual([]);
});

const source = (path) => JSON.stringify(join(root, path));

const WORKER = `
import { setTimeout as sleep } from "node:timers/promises";
import { createQueue } from ${source("src/index.ts")};
import * as schema from ${source("src/schema/stock.ts")};
import { drizzle } from "drizzle-orm/node-postgres";

const queue = createQueue(schema);
const worker = queue.worker(drizzle(process.env.DATABASE_URL!));
worker.handle(queue.define("slow"), () => sleep(DURATION));
process.once("SIGTERM", () => worker.stop().then(() => process.exit()));
await worker.start();
`;

postgresTest("a save under tsx watch hands a running job back, and it is no loss", async () => {
  const { db, url, queue } = await openShop();
  const project = await Project.create();
  onTestFinished(() => project.remove());
  await symlink(join(root, "node_modules"), join(project.folder, "node_modules"), "junction");
  const save = (ms) => project.write({ "worker.mts": WORKER.replace("DURATION", ms) });
  await save(1e9);
  await queue.define("slow").enqueue(db);

  const env = project.env({ DATABASE_URL: url });
  const watcher = spawn("tsx", ["watch", "worker.mts"], { cwd: project.folder, env });
  const closed = once(watcher, "close");
  onTestFinished(async () => {
    watcher.kill("SIGTERM");
    await closed;
  });
  const becomes = (job) => eventually(async () => expect(await allJobs(db)).toMatchObject([job]));
  await becomes({ status: "processing" });
  await save(0);
  await becomes({ status: "completed", lostWorkers: 0 });
});
