// The packed package on other runtimes, each from its maker's npm package. For Bun, Deno and Node, vitest
// itself runs there, with every case on one setup. TEST_CASES picks cases by name, as `-t` does.

import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { build } from "esbuild";
import { beforeAll, describe, expect, test } from "vitest";
import { newOnce } from "../../src/dashboard/changes.js";
import { filesOf } from "../docs/markdown.js";
import { withClient } from "../support/databases.js";
import { INSTALL_TIMEOUT, Project, root } from "../support/packed.js";
import { postgres, testDatabase } from "../support/shop.js";
import { type App, fixture, installApp, type Major } from "./install.js";

const VERSIONS = { bun: "1.5.0", deno: "2.9.6", node: "24.24.0", miniflare: "5.20261217.1" };
const FLAGS = { bun: ["--no-install"], deno: ["run", "--allow-all", "--no-lock"], node: [] };
const DRIZZLE = ["0.45", "1.0"];

describe.skipIf(!postgres)("other runtimes", { timeout: INSTALL_TIMEOUT }, () => {
  let runtimes: Project;
  const apps = new Map<Major, App>();

  beforeAll(async () => {
    runtimes = await Project.create();
    return async () => {
      for (const { project } of apps.values()) await project.remove();
      await runtimes.remove();
    };
  });

  // Apart from the apps, where this `node` would hide the machine's own.
  beforeAll(async () => {
    await runtimes.write({
      "package.json": JSON.stringify({ type: "module", dependencies: VERSIONS }),
      "miniflare.js": await readFile(new URL("runtime/miniflare.js", import.meta.url), "utf8"),
    });
    await runtimes.run("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund"]);
  }, INSTALL_TIMEOUT);

  async function appOn(major: Major) {
    if (!apps.has(major)) apps.set(major, await installApp(major));
    return apps.get(major);
  }

  function runOn(runtime: keyof typeof FLAGS, project: Project, args: string[], env = {}) {
    const program = join(runtimes.folder, "node_modules/.bin", runtime);
    return project.run(program, [...FLAGS[runtime], ...args], {
      DO_NOT_TRACK: "1",
      DENO_NO_UPDATE_CHECK: "1",
      DENO_DIR: join(runtimes.folder, "deno-cache"),
      BUN_RUNTIME_TRANSPILER_CACHE_PATH: join(runtimes.folder, "bun-cache"),
      ...env,
    });
  }

  async function migratedDatabase({ migration }: App) {
    const url = await testDatabase({ empty: true });
    await withClient(url, (client) => client.query(migration));
    return url;
  }

  async function runCases(runtime: keyof typeof FLAGS, major: Major) {
    const { project } = await appOn(major);
    const run = { folder: project.folder, runtime, version: VERSIONS[runtime] };
    const args = ["run", "--config", "test/conformance/runtime/vitest.config.ts"];
    if (process.env.TEST_CASES) args.push("-t", process.env.TEST_CASES);
    const env = { TEST_PROVIDED: JSON.stringify({ postgres, run }) };
    const vitest = "node_modules/vitest/vitest.mjs";
    const printed = await runOn(runtime, new Project(root), [vitest, ...args], env);
    expect(printed).toMatch(/Tests +\d+ passed/);
  }

  test("pg on Deno", () => runCases("deno", 0));
  test("pg on Node 24", () => runCases("node", 0));

  for (const major of [0, 1] as const) {
    test(`bun-sql on Bun, with Drizzle ${DRIZZLE[major]}`, () => runCases("bun", major));

    test(`the Bun block of the docs, with Drizzle ${DRIZZLE[major]}`, async () => {
      const app = await appOn(major);
      await app.project.write({ "bun.ts": filesOf("docs/hosts.md")["bun.ts"] });
      const env = { DATABASE_URL: await migratedDatabase(app) };
      expect(await runOn("bun", app.project, ["bun.ts"], env)).toBe("Hello, Bun\n");
    });

    test(`workerd enqueues, drains and serves the dashboard, with Drizzle ${DRIZZLE[major]}`, async () => {
      const app = await appOn(major);
      const database = new URL(await migratedDatabase(app));
      database.password ||= "unused"; // miniflare insists on one
      const scheduled = ["/cdn-cgi/local/scheduled"];
      // Twice, since workerd refuses whatever is kept from one request for the next.
      const requests = [
        ...[["/", "Ada"], scheduled, ["/", "Grace"], scheduled, ["/", "Edsger"]],
        ...[
          ["/jobs"],
          ["/jobs?view=job&id=2"],
          [`/jobs?action=cancel&id=3&once=${newOnce(new Date())}`, ""],
        ],
      ];
      const input = JSON.stringify({ bundle: await bundleWorker(app), database, requests });
      const { answers, logs } = JSON.parse(await runOn("node", runtimes, ["miniflare.js", input]));

      expect(logs).toEqual(["Hello, Ada", "Hello, Grace"]);
      expect(answers).toMatchObject(requests.map(() => ({ status: 200 })));
      expect(JSON.parse(answers[0].text)).toEqual({ id: 1, duplicate: false });
      const pages = ["greet", "Grace", "Cancelled 1 job."];
      expect(answers.slice(-3)).toMatchObject(
        pages.map((text) => ({ text: expect.stringContaining(text) })),
      );
      const statuses = "select array_agg(status order by id) as all from jobs";
      const { rows } = await withClient(database.href, (client) => client.query(statuses));
      expect(rows[0].all).toEqual(["completed", "completed", "cancelled"]);
    });
  }
});

async function bundleWorker({ project }: App) {
  await project.write({
    "cloudflare.ts": filesOf("docs/hosts.md")["cloudflare.ts"],
    "workerd.js": await fixture("workerd.js"),
  });
  const outfile = join(project.folder, "workerd.bundle.js");
  await build({
    entryPoints: [join(project.folder, "workerd.js")],
    outfile,
    logLevel: "error", // the schema asks for exports of both Drizzle versions
    ...{ bundle: true, format: "esm", platform: "node", conditions: ["workerd", "worker"] },
    // pg is CommonJS, and asks for Node's modules with `require`.
    banner: {
      js: 'import { createRequire } from "node:module"; const require = createRequire("/");',
    },
  });
  return outfile;
}
