// Loads the user's `drizzle-jobs.config` file, which exports the app's own queue and database. The
// CLI thus uses the app's definitions and driver, and needs no connection settings.

import { Console } from "node:console";
import { existsSync } from "node:fs";
import { resolve } from "node:path";
import type { Command } from "commander";
import { sql } from "drizzle-orm";
import { type Admin, createAdmin } from "../admin/index.js";
import { type Registry, registryOf } from "../core/define/registry.js";
import { errorRecord, summarize } from "../core/settle/error-record.js";
import type { Queue } from "../create-queue.js";
import { withDeadline } from "../db/deadline.js";
import { driverOf } from "../db/drivers/detect.js";
import { execute } from "../db/execute.js";
import { checkHandle, type Database, primaryOf } from "../db/handle.js";
import { checkKeys, isObject } from "../options.js";
import type { Worker } from "../types/worker.js";
import { CliError, FAILED, misuse } from "./errors.js";
import { print, toJson } from "./output/terminal.js";

const FILES = ["ts", "mts", "cts", "js", "mjs", "cjs"].map((end) => `drizzle-jobs.config.${end}`);
const FIRST_ANSWER = 15_000;
const EXAMPLE = [
  'import { db } from "./src/db";',
  'import { queue } from "./src/jobs";',
  "export default { queue, db };",
];

interface Config {
  queue: Queue;
  db: Database;
  worker?: Worker | undefined;
}

/** The user's app, as a command sees it. */
export interface App extends Config {
  admin: Admin;
  registry: Registry;
  json: boolean;
  /** Prints `data` with `--json`, and otherwise the lines for people. */
  answer(data: unknown, lines: () => string[]): void;
}

/**
 * Loads the config, and checks that the database answers. The app's console output goes to stderr,
 * so that stdout holds only the answer, unless `logs` is set and `--json` is not.
 */
export async function openApp(command: Command, { logs = false } = {}): Promise<App> {
  const { config: given, json = false } = command.optsWithGlobals();
  if (json || !logs) globalThis.console = new Console(process.stderr);
  const config = await loadConfig(findConfig(given));
  const { queue, db } = config;

  // Without a listener, an error on an idle connection would end the process. The error can be
  // ignored, because the pool replaces the connection.
  driverOf(primaryOf(db).$client).watch?.(() => {});
  await withDeadline(execute(db, sql`select 1`), FIRST_ANSWER).catch((error: Error) => {
    const reason = error.cause instanceof Error ? error.cause : error;
    throw new CliError(`Could not reach the database: ${reason.message}`);
  });
  return {
    ...config,
    admin: createAdmin(queue, db),
    registry: registryOf("The config", queue),
    json,
    answer: (data, lines) => print(json ? toJson(data) : lines().join("\n")),
  };
}

function findConfig(given: string | undefined): string {
  const file = (given === undefined ? FILES : [given]).find((path) => existsSync(path));
  if (file) return file;
  if (given !== undefined) throw misuse(`The config file "${given}" does not exist.`);
  throw misuse(`This folder has no ${FILES[0]}. Pass --config, or write one:`, ...EXAMPLE);
}

/** The default export of a config file. */
export async function importConfig(file: string): Promise<unknown> {
  // Read .env, as drizzle-kit does. Variables that are already set win.
  await import("dotenv/config");

  const path = resolve(file);
  const { createJiti } = await import("jiti");
  const jiti = createJiti(path, { tsconfigPaths: true, jsx: { runtime: "automatic" } });
  return jiti.import(path, { default: true }).catch((thrown) => {
    const error = errorRecord(thrown);
    const [first, ...rest] = summarize(error).trim().split("\n");
    const place = error.stack?.split("\n").find((line) => /^ +at (?!.*node[_:])/.test(line));
    const details = [...rest, place ?? ""].map((line) => line.trim()).filter(Boolean);
    throw new CliError(`Could not load ${file}: ${first}`, FAILED, details);
  });
}

async function loadConfig(file: string): Promise<Config> {
  const config = await importConfig(file);
  if (!isObject(config) || !config.queue || !config.db) {
    throw misuse(`The default export of ${file} needs a \`queue\` and a \`db\`:`, ...EXAMPLE);
  }
  const { default: _, ...parts } = config;
  checkKeys(file, parts, ["queue", "db", "worker"]);
  registryOf(file, parts.queue);
  try {
    checkHandle(file, parts.db);
  } catch {
    throw misuse(`The \`db\` in ${file} must be what Drizzle's drizzle() returned.`);
  }
  return parts as unknown as Config;
}
