import { transform } from "esbuild";
import { filesOf } from "./markdown.js";

/** Runs a page's block that names this file, and gives its exports. `modules` has its relative imports. */
export async function loadBlock(page: string, file: string, modules: Record<string, unknown> = {}) {
  const { code } = await transform(filesOf(page)[file], { loader: "ts", format: "cjs" });
  const imports = { ...modules };
  for (const [, name] of code.matchAll(/require\("(.+?)"\)/g)) {
    // The tests' own copies, which for this package are its sources.
    imports[name] ??= name === "drizzle-jobs" ? await import("drizzle-jobs") : await import(name);
  }
  const module = { exports: {} };
  new Function("module", "require", code)(module, (name) => ({
    __esModule: true,
    ...imports[name],
  }));
  return module.exports;
}
