// The examples in docs/testing.md and docs/switching.md, run as they are written.
import { cp, symlink } from "node:fs/promises";
import { join } from "node:path";
import { sql } from "drizzle-orm";
import { expect, onTestFinished, test } from "vitest";
import { codeBlocks, filesOf } from "../docs/markdown.js";
import { QUICK_WASM } from "../support/node-flags.js";
import { Project, root } from "../support/packed.js";
import { openShop } from "../support/shop.js";

test("the test file in the manual passes under vitest", { timeout: 300_000 }, async () => {
  const project = await Project.create();
  onTestFinished(() => project.remove());
  await symlink(join(root, "node_modules"), join(project.folder, "node_modules"), "junction");
  await cp(join(root, "examples/shop"), project.folder, { recursive: true });
  await cp(join(root, "drizzle"), join(project.folder, "drizzle"), { recursive: true });
  await project.write({
    "checkout.test.ts": filesOf("docs/testing.md")["checkout.test.ts"],
    "vitest.config.mts": `
      import { alias } from ${JSON.stringify(join(root, "vitest.config.ts"))};
      export default { resolve: { alias }, cacheDir: ".vite", test: { testTimeout: 60_000, execArgv: ["${QUICK_WASM}"] } };`,
  });
  expect(await project.run("vitest", ["run"])).toMatch(/Tests +1 passed/);
});

test("the statement for a hand-written table moves its pending rows", async () => {
  const { db, queue } = await openShop();
  await db.execute(sql`
    create table old_jobs as
    select id, 'greet' as type, to_jsonb(id) as data, now() as run_at, status
    from (values (2, 'pending'), (1, 'pending'), (3, 'done')) as old(id, status)`);
  await db.execute(sql.raw(codeBlocks("docs/switching.md", "sql")[1].code));

  const claimed = await queue.define("greet").claim(db, { limit: 5 });
  expect(claimed.map((job) => job.payload)).toEqual([1, 2]);
  expect((await db.execute(sql`select id from old_jobs`)).rows).toEqual([{ id: 3 }]);
});

test("the statement for pg-boss moves the jobs that have yet to run", async () => {
  const { db, queue } = await openShop();
  await db.execute(sql`create schema pgboss`);
  await db.execute(sql`
    create table pgboss.job as
    select 'send-receipt' as name, state, to_jsonb(n) as data, now() as start_after, to_timestamp(n) as created_on
    from (values (2, 'retry'), (1, 'created'), (3, 'completed')) as old(n, state)`);
  await db.execute(sql.raw(codeBlocks("docs/switching.md", "sql")[0].code));

  const claimed = await queue.define("send-receipt").claim(db, { limit: 5 });
  expect(claimed.map((job) => job.payload)).toEqual([1, 2]);
  expect((await db.execute(sql`select data from pgboss.job`)).rows).toEqual([{ data: 3 }]);
});
