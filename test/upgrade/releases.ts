// The earlier releases, built from this repository's history.
import { execFileSync } from "node:child_process";
import { mkdtempSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { buildSync } from "esbuild";
import { inject } from "vitest";
import { root } from "../support/packed.js";

const COMMITS = { "0.1.0": "be557f4", "0.2.0": "ce6906d" };
export type Version = keyof typeof COMMITS;

const built = new Map<Version, string>();

/** Gives the URL of a module with the release's `createQueue`, and the shop's tables of that time as `schema`. */
export function buildRelease(version: Version): string {
  if (!built.has(version)) built.set(version, build(COMMITS[version]));
  return built.get(version);
}

function build(commit: string): string {
  const folder = mkdtempSync(join(inject("sharedFolder"), `${commit}-`));
  const sources = ["package.json", "tsconfig.json", "src", "examples/shop/schema.ts"];
  const input = execFileSync("git", ["archive", commit, ...sources], { cwd: root, maxBuffer: 1e8 });
  execFileSync("tar", ["-xf", "-"], { cwd: folder, input });
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));

  // The release's own build would check its types and compile it twice, which takes far longer.
  const outfile = join(folder, "release.mjs");
  const contents = `export * from "./src/index.ts"; export * as schema from "./examples/shop/schema.ts";`;
  buildSync({
    stdin: { contents, resolveDir: folder },
    absWorkingDir: folder,
    alias: { "drizzle-jobs": "./src/index.ts" },
    bundle: true,
    packages: "external",
    platform: "node",
    format: "esm",
    outfile,
  });
  return pathToFileURL(outfile).href;
}

/** A queue of that release, in this process. */
export async function queueOf(version: Version) {
  const { createQueue, schema } = await import(buildRelease(version));
  return createQueue(schema);
}
