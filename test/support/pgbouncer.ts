import { spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, rmSync, writeFileSync } from "node:fs";
import { delimiter, join } from "node:path";
import { freePort, serverFolder, serverUser } from "./postgres-server.js";

/** PgBouncer's program: on the PATH, or where Debian puts it. */
export function pgbouncerProgram() {
  const folders = [...(process.env.PATH ?? "").split(delimiter), "/usr/sbin"];
  return folders.map((folder) => join(folder, "pgbouncer")).find(existsSync);
}

/** Starts PgBouncer on loopback, with three connections to `server` for all of its clients. */
export async function startPgbouncer(server: { port: number }, mode = "transaction") {
  const program = pgbouncerProgram();
  if (!program) throw new Error("PgBouncer is not installed.");
  const folder = serverFolder();
  const port = await freePort();
  const config = [
    "[databases]",
    `* = host=127.0.0.1 port=${server.port} user=postgres`,
    "[pgbouncer]",
    "listen_addr = 127.0.0.1",
    `listen_port = ${port}`,
    "unix_socket_dir =",
    "auth_type = any",
    `pool_mode = ${mode}`,
    `default_pool_size = ${mode === "transaction" ? 3 : 50}`,
  ];
  writeFileSync(join(folder, "pgbouncer.ini"), `${config.join("\n")}\n`);

  const child = spawn(program, ["pgbouncer.ini"], { ...serverUser(), cwd: folder });
  const closed = once(child, "close");
  let log = "";
  await new Promise<void>((resolve, reject) => {
    child.stderr.setEncoding("utf8").on("data", (text) => {
      log += text;
      if (log.includes("process up")) resolve();
    });
    closed.then(() => reject(new Error(`PgBouncer did not start:\n${log}`)), reject);
  });

  return {
    url: `postgres://postgres@127.0.0.1:${port}/postgres`,
    warnings: () => log.split("\n").filter((line) => / (WARNING|ERROR) /.test(line)),
    async remove() {
      child.kill("SIGKILL");
      await closed;
      rmSync(folder, { recursive: true, force: true });
    },
  };
}
