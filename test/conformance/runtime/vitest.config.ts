// For the vitest that runtimes.test.ts starts under another runtime.
import { defineConfig } from "vitest/config";
import { alias } from "../../../vitest.config.js";

export default defineConfig({
  resolve: { alias },
  test: {
    include: ["test/conformance/runtime/one-setup.ts"],
    provide: JSON.parse(process.env.TEST_PROVIDED),
    deps: { interopDefault: false }, // on Bun, it would hide the `z` of zod
    reporters: ["dot"],
    testTimeout: 60_000,
    hookTimeout: 60_000,
  },
});
