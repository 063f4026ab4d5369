import { execFileSync } from "node:child_process";
import { existsSync, mkdirSync, rmSync, symlinkSync } from "node:fs";
import { fileURLToPath } from "node:url";
import type { System } from "./system.js";

/** The commit of this repository that some rows compare with. */
export const EARLIER = "be557f4";

const ROOT = new URL("../../", import.meta.url);
const BUILD = new URL(`../scratch/${EARLIER}/`, import.meta.url);
const SOURCES = [
  "package.json",
  "tsconfig.json",
  "tsconfig.build.json",
  "scripts",
  "src",
  "drizzle",
  "examples/shop/schema.ts",
];

/** It builds with the present compiler and dependencies, so that only our own code differs. */
function build(): void {
  console.error(`  building ${EARLIER}`);
  rmSync(BUILD, { recursive: true, force: true });
  mkdirSync(BUILD, { recursive: true });
  const input = execFileSync("git", ["archive", EARLIER, ...SOURCES], {
    cwd: ROOT,
    maxBuffer: 1e8,
  });
  execFileSync("tar", ["-xf", "-"], { cwd: BUILD, input });
  // Without this link, the peers' versions of some packages would be found first.
  symlinkSync(new URL("node_modules", ROOT), new URL("node_modules", BUILD));
  execFileSync("npm", ["run", "--silent", "build"], { cwd: BUILD, stdio: "inherit" });
}

export async function loadEarlier(): Promise<System> {
  // The build writes this file last.
  if (!existsSync(new URL("dist/cjs/package.json", BUILD))) build();
  const { drizzleJobs } = await import("./drizzle-jobs-system.js");
  const { createQueue } = await import(new URL("dist/esm/index.js", BUILD).href);
  const schema = await import(new URL("examples/shop/schema.ts", BUILD).href);
  return {
    ...drizzleJobs(() => createQueue(schema)),
    migrations: fileURLToPath(new URL("drizzle", BUILD)),
  };
}
