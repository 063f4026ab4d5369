// The command of the packed package, in the kinds of project that load it differently.
import { cp, mkdir } from "node:fs/promises";
import { join } from "node:path";
import { expect, onTestFinished } from "vitest";
import { placeOrder } from "../../../examples/shop/shop.js";
import { useApps } from "../../cli/app.js";
import {
  INSTALL_TIMEOUT,
  installProject,
  lockedVersions,
  Project,
  packed,
  root,
} from "../../support/packed.js";
import { connect, postgresTest, testDatabase } from "../../support/shop.js";

const { folderWith } = useApps(async (folder) => {
  await mkdir(folder, { recursive: true });
  await new Project(folder).run("tar", ["-xzf", await packed(), "--strip-components=1"]);
});

postgresTest.for([
  ["module", "node-postgres"],
  ["commonjs", "node-postgres"],
  ["module", "postgres-js"],
])("a %s project on %s loads, with its tsconfig paths and .env", async ([type, driver]) => {
  const { json, run } = await folderWith({
    "package.json": JSON.stringify({ type }),
    "tsconfig.json": '{ /* comment */ "compilerOptions": { "paths": { "@/*": ["./src/*"] } } }',
    ".env": `A=1\n   \nDATABASE_URL="${await testDatabase()}"`,
    "src/schema.ts": 'export * from "drizzle-jobs/schema";',
    "src/jobs.ts": `
      import { createQueue } from "drizzle-jobs";
      import * as schema from "@/schema";
      enum Name { Greet = "greet" }
      export const queue = createQueue(schema);
      queue.define(Name.Greet);`,
    "drizzle-jobs.config.ts": `
      import { drizzle } from "drizzle-orm/${driver}";
      import { queue } from "@/jobs.js";
      export default { queue, db: drizzle(process.env.DATABASE_URL!) };`,
  });
  expect(await json("enqueue", "greet")).toEqual({ id: 1, duplicate: false });
  const { findings } = await json("doctor");
  expect(findings.map(({ level }) => level)).toEqual(Array(12).fill("ok"));
  expect(await run("work")).toEqual({
    code: 2,
    stdout: "",
    stderr: expect.stringMatching(/needs a `worker`/),
  });
});

postgresTest(
  "installed from the package, it works the example shop",
  { timeout: INSTALL_TIMEOUT },
  async () => {
    const project = await installProject(await lockedVersions("drizzle-orm", "pg", "zod"));
    onTestFinished(() => project.remove());
    await cp(join(root, "examples"), project.folder, { recursive: true });
    const DATABASE_URL = await testDatabase();
    await placeOrder(connect(DATABASE_URL), "Ada", 100);

    const args = ["--config", "cli/drizzle-jobs.config.ts", "work", "--drain"];
    expect(await project.run("drizzle-jobs", args, { DATABASE_URL })).toContain("2 jobs completed");
  },
);
