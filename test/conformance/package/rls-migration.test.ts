// The row-level security of docs/deployment.md, through each major version of drizzle-kit.
import { beforeAll, describe, expect } from "vitest";
import { codeBlocks } from "../../docs/markdown.js";
import { withClient } from "../../support/databases.js";
import {
  INSTALL_TIMEOUT,
  installProject,
  lockedVersions,
  type Project,
} from "../../support/packed.js";
import { postgresBin } from "../../support/postgres-server.js";
import { ownServerTest, useOwnServer, WORKER_GRANTS } from "../../support/roles.js";

const { openDatabase } = useOwnServer();

const blockWith = (text: string) =>
  codeBlocks("docs/deployment.md", "ts").find(({ code }) => code.includes(text)).code;
const [TABLES, POLICIES] = [blockWith("rls: true"), blockWith("pgPolicy")];

const WITH_A_LINK = `import { jobTables } from "drizzle-jobs";
  import { integer, pgTable } from "drizzle-orm/pg-core";
  export const orders = pgTable("orders", { id: integer().primaryKey() });
  export const {
    jobs, jobAttempts, jobLimits, jobSchedules,
    jobSteps, jobMessages, jobChunks, jobParks, jobWorkers, jobReceipts,
  } = jobTables({
    rls: true,
    columns: { orderId: integer().references(() => orders.id) },
  });`;

const CONFIG = `import { createQueue } from "drizzle-jobs";
  import { drizzle } from "drizzle-orm/node-postgres";
  import * as schema from "./schema.js";
  const db = drizzle(process.env.DATABASE_URL);
  const queue = createQueue(schema);
  export default { queue, db, worker: queue.worker(db).handle(queue.define("task"), () => {}) };`;

describe.for([
  ["0.45", {}],
  ["1.0", { "drizzle-orm": "1.0.0-rc.6", "drizzle-kit": "1.0.0-rc.6" }],
] as const)("Drizzle %s", { timeout: INSTALL_TIMEOUT }, ([version, versions]) => {
  let installed: Project;
  beforeAll(async () => {
    if (!postgresBin()) return;
    const locked = await lockedVersions("drizzle-orm", "drizzle-kit", "pg");
    installed = await installProject({ ...locked, ...versions });
    return () => installed.remove();
  }, INSTALL_TIMEOUT);

  async function openApp(schema: string) {
    const url = await openDatabase();
    const config = { dialect: "postgresql", schema: "./schema.js", dbCredentials: { url } };
    const app = await installed.child({
      "package.json": '{ "type": "module" }',
      "drizzle.config.js": `export default ${JSON.stringify(config)};`,
      "drizzle-jobs.config.js": CONFIG,
      "schema.js": schema,
    });
    app.variables.DATABASE_URL = url;
    const kit = (command: string) => app.run("drizzle-kit", [command]);
    const query = async (text: string) => (await withClient(url, (it) => it.query(text))).rows;
    const guarded = () => query("select relname from pg_class where relrowsecurity");
    return { app, kit, query, guarded };
  }

  ownServerTest("migrations guard tables that hold jobs, and let the worker in", async () => {
    const { app, kit, query, guarded } = await openApp(TABLES.replace("rls: true", ""));
    const migrate = async () => (await kit("generate")) && kit("migrate");
    const drain = () =>
      app.run("drizzle-jobs", ["work", "--drain"], { PGOPTIONS: "-c role=worker" });
    await migrate();
    await query(`${WORKER_GRANTS} insert into jobs (name, payload) values ('task', '1')`);

    await app.write({ "schema.js": TABLES });
    await expect(drain()).rejects.toThrow("row-level security is off");
    await migrate();
    expect(await guarded()).toHaveLength(10);
    await expect(drain()).rejects.toThrow("from the role worker");

    await app.write({ "schema.js": TABLES + POLICIES });
    await migrate();
    expect(await kit("generate")).toContain("No schema changes");
    await kit("push");
    await drain();
    expect(await query("select status from jobs")).toEqual([{ status: "completed" }]);
  });

  ownServerTest("a push guards them with no second diff, and `doctor` agrees", async () => {
    const { app, kit, guarded } = await openApp(WITH_A_LINK);
    await kit("push");
    expect(await guarded()).toHaveLength(10);
    expect(await kit("push")).toContain("No changes detected");
    expect(await app.run("drizzle-jobs", ["doctor"])).toContain("0 problems, 0 warnings");
  });

  ownServerTest("a push drops policies made by hand, and only 1.0's makes whole ones", async () => {
    const { kit, query } = await openApp(TABLES + POLICIES);
    await kit("push");
    await query("create policy by_hand on jobs to staff using (true)");
    await kit("push");
    expect(await query("select policyname, qual from pg_policies")).toEqual(
      Array(9).fill({ policyname: "workers", qual: version === "1.0" ? "true" : null }),
    );
  });
});
