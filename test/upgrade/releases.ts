// The earlier releases, built from this repository's history.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { buildSync } from "esbuild";
import { inject } from "vitest";
import type {} from "../support/global-setup.js"; // It declares what `inject` gives.
import { root } from "../support/packed.js";

const COMMITS = { "0.1.0": "be557f4", "0.2.0": "ce6906d" };
export type Version = keyof typeof COMMITS;

const built = new Map<Version, string>();

/** Gives the URL of a module with the release's `createQueue`, and the shop's tables of that time as `schema`. */
export function buildRelease(version: Version, parentFolder?: string): string {
  if (!built.has(version)) {
    built.set(version, build(COMMITS[version], parentFolder ?? inject("sharedFolder")));
  }
  return built.get(version) as string;
}

function build(commit: string, parentFolder: string): string {
  const folder = mkdtempSync(join(parentFolder, `${commit}-`));
  const sources = ["package.json", "tsconfig.json", "src", "examples/shop/schema.ts"];
  const input = execFileSync("git", ["archive", commit, ...sources], { cwd: root, maxBuffer: 1e8 });
  execFileSync("tar", ["-xf", "-"], { cwd: folder, input });
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));

  // The release's own build would check its types and compile it twice, which takes far longer.
  const bundle = (name: string, contents: string) =>
    buildSync({
      stdin: { contents, resolveDir: folder },
      absWorkingDir: folder,
      alias: { "drizzle-jobs": "./src/index.ts" },
      bundle: true,
      packages: "external",
      platform: "node",
      format: "esm",
      outfile: join(folder, name),
    });
  const library = 'export * from "./src/index.ts";';
  bundle("library.mjs", library);
  bundle("release.mjs", `${library} export * as schema from "./examples/shop/schema.ts";`);
  return pathToFileURL(join(folder, "release.mjs")).href;
}

/** The text of a module with only the release's own exports, which loads on any version of Drizzle. */
export function libraryOf(version: Version): string {
  return readFileSync(new URL("library.mjs", buildRelease(version)), "utf8");
}

/** A queue of that release, in this process. */
export async function queueOf(version: Version) {
  const { createQueue, schema } = await import(buildRelease(version));
  return createQueue(schema);
}
