import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import "./scripts/assets.mjs";
import { QUICK_WASM } from "./test/support/node-flags.js";
import { SlowFirst } from "./test/support/slow-first.js";

const source = (path: string) => fileURLToPath(new URL(`src/${path}`, import.meta.url));

export const alias = [
  { find: /^drizzle-jobs$/, replacement: source("index.ts") },
  { find: /^drizzle-jobs\/schema$/, replacement: source("schema/stock.ts") },
  { find: /^drizzle-jobs\/(\w+)$/, replacement: source("$1/index.ts") },
];

const ALL = ["test/**/*.test.ts"];

/** What `npm test` leaves out. Each has a script of its own, and `npm run test:rest` runs them all. */
const REST = [
  // The suites that cut across the source.
  "test/{conformance,faults,model,plans,soak,upgrade}/**/*.test.ts",
  // These start Chromium, or an example program for each test.
  "test/{dashboard/browser,examples}/**/*.test.ts",
];

/** By the `--mode` of a script in package.json. With no mode, any file can be run. */
const MODES = {
  // Most of these tests wait for the database or a timer, so it takes several to keep a core busy.
  main: { include: ALL, exclude: REST, maxWorkers: 5 },
  rest: { include: REST, isolate: true },
};

export default defineConfig(({ mode }) => ({
  resolve: { alias },
  test: {
    include: ALL,
    maxWorkers: 3,
    // A process loads the source once and then runs one file after another, since loading takes longer
    // than most files' tests. A test therefore has to undo what it changes globally.
    isolate: false,
    restoreMocks: true,
    unstubEnvs: true,
    execArgv: [QUICK_WASM],
    sequence: { sequencer: SlowFirst },
    globalSetup: "test/support/global-setup.ts",
    reporters: ["default", "./test/support/skip-reporter.ts"],
    // Tests wait on events. These limits only end one that hangs.
    testTimeout: 60_000,
    hookTimeout: 60_000,
    ...MODES[mode],
  },
}));
