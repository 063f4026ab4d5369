// Child processes run bundles of the source. A process that compiles the source itself, as under
// tsx, spends a second of CPU before its first line, and a run starts hundreds of processes.
import { copyFileSync, mkdtempSync, readFileSync, symlinkSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath, pathToFileURL } from "node:url";
import { type BuildOptions, buildSync } from "esbuild";
import { inject } from "vitest";
import { root } from "./packed.js";

const manifest = JSON.parse(readFileSync(join(root, "package.json"), "utf8"));

/** "./dist/esm/admin/index.js" gives "admin/index". */
const entryOf = (file: string) => file.replace(/^.*dist\/esm\/(.+)\.js$/, "$1");

const OPTIONS: BuildOptions = {
  absWorkingDir: root,
  tsconfig: "tsconfig.json",
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20",
};

/** Left out of a bundle by name, so that "drizzle-jobs" goes to the source by tsconfig.json's paths. */
const DEPENDENCIES = Object.keys({ ...manifest.dependencies, ...manifest.devDependencies });

/** Dependencies that are CommonJS call `require`, which an ES module lacks. */
const REQUIRE = `import { createRequire as requireAt } from "node:module";
const require = requireAt(import.meta.url);`;

/** A folder from which the checkout's dependencies resolve. It is removed after the run. */
function newFolder() {
  const folder = mkdtempSync(join(inject("sharedFolder"), "bundle-"));
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"), "junction");
  return folder;
}

const programs = new Map<string, string>();

/** The path of a bundle of this TypeScript program. All its modules see the program's `import.meta.url`. */
export function bundledProgram(file: URL | string) {
  const source = file instanceof URL ? fileURLToPath(file) : file;
  if (!programs.has(source)) {
    const outfile = join(newFolder(), `${basename(source, ".ts")}.mjs`);
    const define = { "import.meta.url": JSON.stringify(pathToFileURL(source)) };
    buildSync({ ...OPTIONS, entryPoints: [source], outfile, define, external: DEPENDENCIES });
    programs.set(source, outfile);
  }
  return programs.get(source) as string;
}

/**
 * Writes the package's ES modules and its command into `folder`, with their dependencies inside.
 * `extras` are further modules, by their names in dist/esm. test/conformance has the real build.
 */
export function writeBundledPackage(folder: string, extras: Record<string, string>) {
  const exported = Object.values<{ import?: string }>(manifest.exports).map((to) => to.import);
  const entries = [manifest.bin["drizzle-jobs"], ...exported].filter(Boolean).map(entryOf);
  const sources = Object.fromEntries(entries.map((entry) => [entry, `src/${entry}.ts`]));
  buildSync({
    ...OPTIONS,
    entryPoints: { ...sources, ...extras },
    outdir: join(folder, "dist/esm"),
    splitting: true,
    external: ["jiti"], // It loads its compiler by a relative path.
    banner: { js: REQUIRE },
  });
  copyFileSync(join(root, "package.json"), join(folder, "package.json"));
}
