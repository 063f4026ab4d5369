import { readdir } from "node:fs/promises";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { beforeAll, describe, expect, onTestFinished, test } from "vitest";
import {
  copyOfCheckout,
  INSTALL_TIMEOUT,
  installProject,
  lockedVersions,
  Project,
  packed,
  root,
} from "../../support/packed.js";

const timeout = INSTALL_TIMEOUT;

/** Uses both entries, and would not compile if a table's or a payload's type were lost. */
const APP = `
import { createQueue, jobTables } from "drizzle-jobs";
import * as stock from "drizzle-jobs/schema";
import { eq } from "drizzle-orm";
import { integer, QueryBuilder } from "drizzle-orm/pg-core";

const { jobs } = jobTables({ columns: { orderId: integer("order_id") } });
const greet = createQueue(stock).define<{ name: string }>("greet");

export function wrong(tx: Parameters<typeof greet.enqueue>[0]) {
  // @ts-expect-error
  eq(jobs.status, "done");
  // @ts-expect-error
  eq(stock.jobs.id, "1");
  // @ts-expect-error
  greet.enqueue(tx, { name: 1 });
}
console.log(greet.name, new QueryBuilder().select({ id: jobs.orderId }).from(jobs).toSQL().sql);
`;

const SETUPS = [
  { name: "import", type: "module", module: "nodenext" },
  { name: "require", type: "commonjs", module: "nodenext" },
  { name: "a bundler's resolution", type: "module", module: "preserve" },
];

/** With no driver installed, so that loading one would fail. */
async function install(source: Record<string, string> = {}) {
  return installProject({ ...(await lockedVersions("drizzle-orm", "typescript")), ...source });
}

async function compileAndRun(project: Project, { type, module }: (typeof SETUPS)[number]) {
  const compilerOptions = { module, target: "es2022", strict: true, skipLibCheck: true };
  const app = await project.child({
    "package.json": JSON.stringify({ type }),
    "tsconfig.json": JSON.stringify({ compilerOptions }),
    "app.ts": APP,
  });
  await app.run("tsc");
  // Without this flag Node could hide a missing CommonJS build by requiring the ES module.
  return app.run("node", ["--no-experimental-require-module", "app.js"]);
}

const OUTPUT = 'greet select "order_id" from "jobs"\n';

describe("from npm pack", { timeout }, () => {
  let project: Project;
  beforeAll(async () => {
    project = await install();
    return () => project.remove();
  }, timeout);

  test.for(SETUPS)("it compiles and runs by $name", async (setup) => {
    expect(await compileAndRun(project, setup)).toBe(OUTPUT);
  });

  test("publint and Are the Types Wrong find nothing", async () => {
    const checkout = new Project(root);
    expect(await checkout.run("publint", ["--strict", await packed()])).not.toMatch(
      /Errors|Warnings/,
    );
    expect(await checkout.run("attw", [await packed(), "--no-definitely-typed"])).toContain(
      "No problems found",
    );
  });

  test("it holds the builds and the manual, and no declaration says `any`", async () => {
    const installed = new Project(join(project.folder, "node_modules/drizzle-jobs"));
    const top = ["CHANGELOG.md", "LICENSE", "README.md", "dist", "docs", "package.json"];
    expect((await readdir(installed.folder)).sort()).toEqual(top);

    const files = await readdir(installed.folder, { recursive: true });
    const declarations = files.filter((name) => name.endsWith(".d.ts"));
    expect(declarations).toContain(join("dist", "esm", "index.d.ts"));
    for (const name of declarations) {
      const code = (await installed.read(name)).replace(/\/\*[\s\S]*?\*\/|\/\/.*/g, "");
      expect(code, name).not.toMatch(/\bany\b/);
    }
  });

  test("loading it starts nothing, changes no global and loads no driver", async () => {
    await project.write({
      "load.cjs": `
        require("drizzle-orm");
        require("drizzle-orm/pg-core");
        const state = () => [Reflect.ownKeys(globalThis), process.eventNames()].flat().map(String);
        const [stateBefore, modulesBefore] = [state(), Object.keys(require.cache)];
        const started = [];
        const hook = require("node:async_hooks").createHook({ init: (_, type) => started.push(type) });

        hook.enable();
        require("drizzle-jobs");
        hook.disable();

        const modules = Object.keys(require.cache).filter((path) => !modulesBefore.includes(path));
        const packages = modules.map((path) => path.match(/.*node_modules.([\\w@.-]+)/)[1]);
        const added = state().filter((name) => !stateBefore.includes(name));
        console.log(JSON.stringify({ started, added, packages: [...new Set(packages)].sort() }));`,
    });
    expect(JSON.parse(await project.run("node", ["load.cjs"]))).toEqual({
      started: [],
      added: [],
      packages: ["drizzle-jobs", "ms"],
    });
  });

  test("tables and errors of one build work with the other", async () => {
    await project.write({
      "both.js": `
        import { createRequire } from "node:module";
        import * as esm from "drizzle-jobs";
        const cjs = createRequire(import.meta.url)("drizzle-jobs");
        try {
          esm.createQueue(cjs.jobTables()).define("");
        } catch (error) {
          console.log(esm.JobsError === cjs.JobsError, error instanceof cjs.JobsError, error.code);
        }`,
    });
    expect(await project.run("node", ["both.js"])).toBe("false true INVALID_NAME\n");
  });
});

test("from a git URL, it builds itself and works by import and by require", {
  timeout,
}, async () => {
  const repository = await copyOfCheckout();
  onTestFinished(() => repository.remove());
  const config = ["user.name=test", "user.email=test@example.com", "commit.gpgsign=false"];
  await repository.run("git", ["init"]);
  await repository.run("git", ["add", "."]);
  await repository.run("git", [...config.flatMap((line) => ["-c", line]), "commit", "-m", "Copy"]);

  const project = await install({ "drizzle-jobs": `git+${pathToFileURL(repository.folder)}` });
  onTestFinished(() => project.remove());
  for (const setup of SETUPS) expect(await compileAndRun(project, setup)).toBe(OUTPUT);
});
