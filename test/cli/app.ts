// The command, run as a process in an app of its own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { symlink } from "node:fs/promises";
import { join } from "node:path";
import { createQueue } from "drizzle-jobs";
import { beforeAll, expect, onTestFinished, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { writeBundledPackage } from "../support/bundles.js";
import { eventually } from "../support/events.js";
import { QUICK_WASM } from "../support/node-flags.js";
import { INSTALL_TIMEOUT, Project, root } from "../support/packed.js";
import { connect, testDatabase } from "../support/shop.js";

/** The shop's config is bundled with the package, since compiling it would double the time of each command. */
const installBundle = (folder: string) =>
  writeBundledPackage(folder, { "shop-config": "test/cli/programs/shop-config.ts" });

/** Call it once in a test file. `install` puts the package into a folder that comes before the checkout's node_modules. */
export function useApps(install: (folder: string) => unknown = installBundle) {
  vi.setConfig({ testTimeout: 240_000 }); // a test starts up to eight processes
  let outer: Project;
  let base: Project;
  beforeAll(async () => {
    outer = await Project.create();
    await symlink(join(root, "node_modules"), join(outer.folder, "node_modules"), "junction");
    base = await outer.child();
    await install(join(base.folder, "node_modules/drizzle-jobs"));
    return () => outer.remove();
  }, INSTALL_TIMEOUT);

  async function folderWith(files: Record<string, string>, url?: string) {
    const project = await base.child(files);
    project.variables.DATABASE_URL = url;
    const main = join(base.folder, "node_modules/drizzle-jobs/dist/esm/cli/main.js");

    const start = (...args: string[]) =>
      launch(project, process.execPath, [QUICK_WASM, main, ...args]);
    const run = (...args: string[]) => pipe("", ...args);
    const pipe = (input: string | Buffer, ...args: string[]) => {
      const program = start(...args);
      program.child.stdin.end(input);
      return program.ended;
    };
    const json = async (...args: string[]) => {
      const { code, stdout, stderr } = await run(...args, "--json");
      expect(code, stderr).toBe(0);
      return JSON.parse(stdout);
    };
    /** util-linux's `script` gives it a terminal. */
    const inTerminal = (line: string) =>
      launch(project, "script", ["-qec", `"${process.execPath}" "${main}" ${line}`, "/dev/null"]);
    return { project, start, run, pipe, json, inTerminal };
  }

  /** An app on the shop's tables. `url` is the database that its config opens. */
  async function appOn(url: string) {
    const files = {
      "package.json": '{ "type": "module" }',
      "drizzle-jobs.config.js":
        'export { default } from "../node_modules/drizzle-jobs/dist/esm/shop-config.js";',
    };
    return folderWith(files, url);
  }

  async function openApp() {
    const url = await testDatabase();
    const queue = createQueue(schema);
    return { ...(await appOn(url)), url, db: connect(url), queue, task: queue.define("task") };
  }
  return { folderWith, appOn, openApp };
}

function launch(project: Project, program: string, args: string[]) {
  const child = spawn(program, args, { cwd: project.folder, env: project.env() });
  const output = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].setEncoding("utf8").on("data", (text) => {
      output[name] += text;
    });
  }
  child.stdin.on("error", () => {}); // it may end before it reads
  const ended = once(child, "close").then(([code]) => ({ code, ...output }));
  onTestFinished(async () => {
    child.kill("SIGKILL");
    await ended;
  });

  /** Resolves to the first match in what it has printed. */
  const printed = (pattern: RegExp) =>
    eventually(() => {
      const text = output.stdout + output.stderr;
      expect(text).toMatch(pattern);
      return pattern.exec(text)[0];
    });
  return { child, ended, printed };
}
