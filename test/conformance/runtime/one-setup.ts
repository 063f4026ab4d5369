// Every case on one setup, in an app that runtimes.test.ts has installed.
import { expect, inject, test } from "vitest";
import { Project } from "../../support/packed.js";
import { loadApp } from "../install.js";
import { BUN_SQL, PG_POOL } from "../setups.js";
import { describeSetup } from "../suite.js";

const { folder, runtime, version } = inject("run");
const app = await loadApp(new Project(folder));

test(`the cases run on ${runtime}`, () => {
  expect(process.versions[runtime]).toBe(version);
});

describeSetup(runtime === "bun" ? BUN_SQL : PG_POOL, () => app);
