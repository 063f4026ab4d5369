// The built program, run as a process in an app of its own.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { mkdir, readFile, symlink } from "node:fs/promises";
import { join } from "node:path";
import { createQueue } from "drizzle-jobs";
import { beforeAll, expect, onTestFinished, vi } from "vitest";
import * as schema from "../../examples/shop/schema.js";
import { eventually } from "../support/events.js";
import { INSTALL_TIMEOUT, Project, packed, root } from "../support/packed.js";
import { connect, testDatabase } from "../support/shop.js";

const CONFIG = `
import { createQueue, PermanentError } from "drizzle-jobs";
import { drizzle } from "drizzle-orm/node-postgres";
import { setTimeout as sleep } from "node:timers/promises";
import { z } from "zod";
import * as schema from "./schema.js";

// Neither of these may keep a command from ending, or spoil its output.
setInterval(() => {}, 1_000);
console.log("The config is loading.");

const db = drizzle(process.env.DATABASE_URL!);
const queue = createQueue(schema);
queue.define("send-receipt", { payload: z.object({ orderId: z.number() }), link: (it) => it });
queue.define("limited", { limit: { rate: { max: 1, per: "1h" } } });
const task = queue.define<unknown>("task");
const refund = queue.define("refund");
const approval = queue.message("approval", z.object({ by: z.string() }));

const worker = queue.worker(db).handle(task, async ({ payload, signal }) => {
  if (payload === "fail") throw new PermanentError("As asked");
  if (payload !== "until a signal" && payload !== "for ever") return;
  const signalled = new Promise((resolve) => process.once("SIGTERM", resolve));
  console.error("Running " + payload);
  await signalled;
  await sleep(payload === "for ever" ? 1e9 : 100, undefined, { signal });
}).handle(refund, async (job) => {
  await job.sleep("cool-off", "7d");
  await job.receive("ask", approval);
});
export default { queue, db, worker };
`;

/** Call it once in a test file. The package is unpacked above the checkout's node_modules. */
export function useApps() {
  vi.setConfig({ testTimeout: 240_000 }); // a test starts up to eight processes
  let outer: Project;
  let base: Project;
  beforeAll(async () => {
    outer = await Project.create();
    await symlink(join(root, "node_modules"), join(outer.folder, "node_modules"), "junction");
    base = await outer.child();
    const folder = join(base.folder, "node_modules/drizzle-jobs");
    await mkdir(folder, { recursive: true });
    await base.run("tar", ["-xzf", await packed(), "-C", folder, "--strip-components=1"]);
    return () => outer.remove();
  }, INSTALL_TIMEOUT);

  async function folderWith(files: Record<string, string>, url?: string) {
    const project = await base.child(files);
    project.variables.DATABASE_URL = url;
    const main = join(base.folder, "node_modules/drizzle-jobs/dist/esm/cli/main.js");

    const start = (...args: string[]) => launch(project, process.execPath, [main, ...args]);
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
      "schema.ts": await readFile(join(root, "examples/shop/schema.ts"), "utf8"),
      "drizzle-jobs.config.ts": CONFIG,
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
