import { fileURLToPath } from "node:url";
import { defineConfig } from "vitest/config";
import "./scripts/assets.mjs";
import { SlowFirst } from "./test/support/slow-first.js";

const source = (path: string) => fileURLToPath(new URL(`src/${path}`, import.meta.url));

export const alias = [
  { find: /^drizzle-jobs$/, replacement: source("index.ts") },
  { find: /^drizzle-jobs\/schema$/, replacement: source("schema/stock.ts") },
  { find: /^drizzle-jobs\/(\w+)$/, replacement: source("$1/index.ts") },
];

/** The suites that cut across the source. Every other folder of test/ mirrors a folder of the project. */
const CROSS_CUTTING = "test/{conformance,faults,model,plans,soak,upgrade}/**/*.test.ts";
const ALL = "test/**/*.test.ts";

/** By the `--mode` of a script in package.json. Together the two run every file. */
const MODES = {
  // Most of these tests wait for the database or a timer, so it takes several to keep a core busy.
  mirrored: { include: [ALL], exclude: [CROSS_CUTTING], maxWorkers: 5 },
  "cross-cutting": { include: [CROSS_CUTTING], maxWorkers: 3 },
};

export default defineConfig(({ mode }) => ({
  resolve: { alias },
  test: {
    ...(MODES[mode] ?? { include: [ALL], maxWorkers: 3 }),
    // A process loads the source once and then runs one file after another, since loading takes longer
    // than most files' tests. A test therefore has to undo what it changes globally.
    isolate: false,
    sequence: { sequencer: SlowFirst },
    restoreMocks: true,
    unstubEnvs: true,
    globalSetup: "test/support/global-setup.ts",
    reporters: ["default", "./test/support/skip-reporter.ts"],
    // Tests wait on events. These limits only end one that hangs.
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
}));
