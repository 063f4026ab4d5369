import { spawn } from "node:child_process";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { freePort } from "../../test/support/postgres-server.js";
import type { OwnServer } from "../systems/system.js";

// The package's own command is a Node process around this binary, and cannot pass SIGKILL on.
const BINARY = `@restatedev/restate-server-${process.platform}-${process.arch}/bin/restate-server`;

/**
 * Restate on its defaults, which sync its log to disk, on loopback and in a temporary folder. Even
 * with telemetry off, it asks GitHub for its latest release as it starts, and runs on if that fails.
 */
export async function startRestate(): Promise<OwnServer> {
  const binary = createRequire(import.meta.url).resolve(BINARY);
  const [fabric, ingress, admin, worker] = [
    await freePort(),
    await freePort(),
    await freePort(),
    await freePort(),
  ];
  const folder = mkdtempSync(join(tmpdir(), "drizzle-jobs-restate-"));
  const listener = (port: number) =>
    `bind-address = "127.0.0.1:${port}"\nadvertised-address = "http://127.0.0.1:${port}"`;
  const settings = [
    "disable-telemetry = true",
    'log-filter = "error"',
    'listen-mode = "tcp"',
    listener(fabric),
    "[ingress]",
    listener(ingress),
    "[admin]",
    listener(admin),
  ];
  writeFileSync(join(folder, "restate.toml"), settings.join("\n"));

  // It keeps its data under its working folder. With no environment, only that file sets it up.
  const server = spawn(binary, ["--config-file", "restate.toml", "--no-logo"], {
    cwd: folder,
    env: {},
    stdio: ["ignore", "pipe", "pipe"],
  });
  let log = "";
  for (const output of [server.stdout, server.stderr]) output.on("data", (text) => (log += text));
  const exited = new Promise((resolve) => server.on("exit", resolve));
  function remove(): void {
    server.kill("SIGKILL");
    rmSync(folder, { recursive: true, force: true, maxRetries: 5 });
  }
  // An interrupted benchmark exits without finishing its run.
  process.once("exit", remove);
  async function stop(): Promise<void> {
    process.off("exit", remove);
    remove();
    await exited;
  }

  // A query is refused until every partition has started.
  const query = {
    method: "POST",
    headers: { "content-type": "application/json" },
    body: JSON.stringify({ query: "select count(*) from sys_invocation_status" }),
  };
  async function isReady(): Promise<boolean> {
    const response = await fetch(`http://127.0.0.1:${admin}/query`, query);
    await response.arrayBuffer();
    return response.ok;
  }
  const deadline = Date.now() + 60_000;
  while (!(await isReady().catch(() => false))) {
    if (server.exitCode !== null || Date.now() > deadline) {
      await stop();
      throw new Error(`restate-server did not start.\n${log}`);
    }
    await sleep(250);
  }
  return { ports: { ingress, admin, worker, toWorker: worker }, stop };
}
