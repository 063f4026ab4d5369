import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import "./scripts/assets.mjs";

const source = (path: string) => fileURLToPath(new URL(`src/${path}`, import.meta.url));

export const alias = [
  { find: /^drizzle-jobs$/, replacement: source("index.ts") },
  { find: /^drizzle-jobs\/schema$/, replacement: source("schema/stock.ts") },
  { find: /^drizzle-jobs\/(\w+)$/, replacement: source("$1/index.ts") },
];

const ALL = ["test/**/*.test.ts"];

/** These install the packed package beside other drivers, versions, tools and runtimes, or drive a browser. */
const MATRIX = [
  "test/conformance/**/*.test.ts",
  "test/upgrade/migrate-kits.test.ts",
  "test/dashboard/{browser,clicks}.test.ts",
  "test/examples/agent-page.test.ts",
];

/** By the `--mode` of a script in package.json. With no mode, any file can be run. */
const FILES = {
  main: { include: ALL, exclude: MATRIX },
  matrix: { include: MATRIX },
};

export default defineConfig(({ mode }) => ({
  resolve: { alias },
  test: {
    ...(FILES[mode] ?? { include: ALL }),
    globalSetup: "test/support/global-setup.ts",
    reporters: ["default", "./test/support/skip-reporter.ts"],
    // Tests wait on events. These limits only end one that hangs.
    testTimeout: 60_000,
    hookTimeout: 60_000,
    // Many of the main tests wait on leases and timers, so a third file fills the gaps on two cores.
    maxWorkers: mode === "main" ? 3 : 2,
  },
}));
