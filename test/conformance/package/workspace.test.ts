// The monorepo of docs/hosts.md under pnpm, which lets a package see only what it depends on.
import { expect, onTestFinished, test } from "vitest";
import { filesOf } from "../../docs/markdown.js";
import { INSTALL_TIMEOUT, lockedVersions, Project, packed } from "../../support/packed.js";

const PNPM = "pnpm@10.34.11";

const APP = `import type { HandlerOf } from "drizzle-jobs";
import { jobs, queue, shipOrder } from "@shop/db";
import { drizzle } from "drizzle-orm/pg-proxy";

export const db = drizzle(async () => ({ rows: [] }));
const ship: HandlerOf<typeof shipOrder, typeof db> = (job) => job.payload.orderId.toFixed();
export const worker = queue.worker(db).handle(shipOrder, ship);
export const history = db.select().from(jobs);
// @ts-expect-error a wrong payload
export const wrong = () => shipOrder.enqueue(db, { orderId: "1" });
console.log(shipOrder.name, (await history).length);
`;

test("a db package emits declarations that another uses", {
  timeout: INSTALL_TIMEOUT,
}, async () => {
  const workspace = await Project.create();
  onTestFinished(() => workspace.remove());
  const shared = {
    "drizzle-jobs": `file:${await packed()}`,
    ...(await lockedVersions("drizzle-orm", "zod")),
  };
  const manifest = (name, dependencies) =>
    JSON.stringify({ name, type: "module", exports: "./dist/index.js", dependencies });
  const compilerOptions = {
    ...{ strict: true, module: "nodenext", skipLibCheck: true },
    ...{ declaration: true, outDir: "dist" },
  };
  const compilers = {
    ...(await lockedVersions("typescript")),
    "typescript-5": "npm:typescript@5.9.3",
  };
  await workspace.write({
    "package.json": manifest("shop", compilers),
    "pnpm-workspace.yaml": "packages: ['packages/*']",
    "packages/db/package.json": manifest("@shop/db", shared),
    "packages/db/tsconfig.json": JSON.stringify({ compilerOptions }),
    "packages/db/index.ts": `${filesOf("docs/hosts.md")["packages/db/index.ts"]}\nexport * as readme from "./jobs.js";`,
    "packages/db/schema.ts": filesOf("README.md")["schema.ts"],
    "packages/db/jobs.ts": filesOf("README.md")["jobs.ts"],
    "packages/app/package.json": manifest("@shop/app", { ...shared, "@shop/db": "workspace:*" }),
    "packages/app/tsconfig.json": JSON.stringify({ compilerOptions }),
    "packages/app/index.ts": APP,
  });
  await workspace.run("npx", ["--yes", "--prefer-offline", PNPM, "install", "--prefer-offline"]);

  for (const compiler of Object.keys(compilers)) {
    for (const folder of ["packages/db", "packages/app"]) {
      const tsc = [`node_modules/${compiler}/bin/tsc`, "-p", folder];
      expect(await workspace.run("node", tsc)).toBe("");
    }
  }
  expect(await workspace.run("node", ["packages/app/dist/index.js"])).toBe("ship-order 0\n");
});
