import { expect, test } from "vitest";
import { migrationsFolder } from "../support/databases.js";
import { freePort } from "../support/postgres-server.js";
import { useApps } from "./app.js";

const { folderWith, appOn } = useApps();
const failure = (code: number, text: RegExp) => ({
  code,
  stdout: "",
  stderr: expect.stringMatching(text),
});

test("help, the version and a mistyped command need no config", async () => {
  const { run } = await folderWith({});
  const [help, version, typo, bare] = await Promise.all([
    run("--help"),
    run("--version"),
    run("stat"),
    run("stats"),
  ]);
  expect(help).toMatchObject({ code: 0, stdout: expect.stringMatching(/doctor.*Exit codes/s) });
  expect(version.stdout).toMatch(/^\d+\.\d+\.\d+/);
  expect(typo).toEqual(failure(2, /Did you mean stats/));
  expect(bare).toEqual(failure(2, /no drizzle-jobs\.config\.ts.*export default/s));
});

test("a config that is wrong says how", async () => {
  const queue = `import { createQueue, jobTables } from "drizzle-jobs";
    const queue = createQueue(jobTables());`;
  const { run } = await folderWith({
    "throws.ts": '\nthrow new Error("Set DATABASE_URL");',
    "empty.ts": "export default {};",
    "pool.ts": `${queue} export default { queue, db: {} };`,
    "typo.ts": `${queue} export default { queue, db: {}, workers: [] };`,
  });
  const files = ["throws.ts", "empty.ts", "pool.ts", "typo.ts", "none.ts"];
  expect(await Promise.all(files.map((file) => run("stats", "-c", file)))).toEqual([
    failure(1, /Set DATABASE_URL\n.*throws\.ts:2/),
    failure(2, /needs a `queue` and a `db`/),
    failure(2, /drizzle\(\) returned/),
    failure(2, /unknown option "workers"/),
    failure(2, /"none.ts" does not exist/),
  ]);
});

test("a database that is away is reported without its password", async () => {
  const { run } = await appOn(`postgres://app:hunter2@127.0.0.1:${await freePort()}/shop`);
  const result = await run("stats");
  expect(result).toEqual(failure(1, /Could not reach the database: .*ECONNREFUSED/));
  expect(result.stderr).not.toContain("hunter2");
});

test("on PGlite, a job is enqueued, worked and examined", async () => {
  const { json } = await folderWith({
    "drizzle-jobs.config.mts": `
      import { createQueue } from "drizzle-jobs";
      import * as schema from "drizzle-jobs/schema";
      import { drizzle } from "drizzle-orm/pglite";
      import { migrate } from "drizzle-orm/pglite/migrator";
      const db = drizzle("./data");
      await migrate(db, { migrationsFolder: ${JSON.stringify(migrationsFolder)} });
      const queue = createQueue(schema);
      export default { queue, db, worker: queue.worker(db).handle(queue.define("greet"), () => {}) };`,
  });
  await json("enqueue", "greet");
  expect(await json("work", "--drain")).toMatchObject({ completed: 1 });
  expect(await json("doctor")).toMatchObject({ findings: Array(12).fill({ level: "ok" }) });
});
