import { execFile, execFileSync } from "node:child_process";
import { appendFileSync, chownSync, existsSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { type AddressInfo, createServer } from "node:net";
import { tmpdir } from "node:os";
import { delimiter, join } from "node:path";
import { promisify } from "node:util";

const DEBIAN_ROOT = "/usr/lib/postgresql";

/** The folder of PostgreSQL's server programs: on the PATH, or Debian's newest. */
export function postgresBin() {
  const versions = existsSync(DEBIAN_ROOT) ? readdirSync(DEBIAN_ROOT) : [];
  const debian = versions
    .sort((a, b) => Number(b) - Number(a))
    .map((v) => join(DEBIAN_ROOT, v, "bin"));
  const folders = [...(process.env.PATH ?? "").split(delimiter), ...debian];
  return folders.find((folder) =>
    ["initdb", "postgres", "pg_ctl", "pg_basebackup"].every((name) =>
      existsSync(join(folder, name)),
    ),
  );
}

/** Servers refuse to run as root, so root runs them as the `postgres` user. */
export function serverUser(): { uid?: number; gid?: number } {
  if (process.getuid?.() !== 0) return {};
  const id = (flag: string) => Number(execFileSync("id", [flag, "postgres"], { encoding: "utf8" }));
  return { uid: id("-u"), gid: id("-g") };
}

/** A new temporary folder that the server's user owns. */
export function serverFolder(parent = tmpdir()) {
  const folder = mkdtempSync(join(parent, "drizzle-jobs-"));
  const { uid, gid } = serverUser();
  if (uid !== undefined && gid !== undefined) chownSync(folder, uid, gid);
  return folder;
}

export async function freePort() {
  const server = createServer();
  await new Promise<void>((resolve) => server.listen(0, "127.0.0.1", resolve));
  const { port } = server.address() as AddressInfo;
  await new Promise((resolve) => server.close(resolve));
  return port;
}

export type Settings = Record<string, string | number>;

/** A PostgreSQL server on loopback, in a temporary folder. */
export class PostgresServer {
  readonly folder: string;
  readonly data: string;
  readonly port: number;

  constructor(port: number, parentFolder?: string) {
    this.folder = serverFolder(parentFolder);
    this.data = join(this.folder, "data");
    this.port = port;
  }

  static async create(settings: Settings = {}, parentFolder?: string) {
    const server = new PostgresServer(await freePort(), parentFolder);
    const flags = ["-U", "postgres", "-A", "trust", "-E", "UTF8", "--no-locale", "--no-sync"];
    await server.run("initdb", ["-D", server.data, ...flags]);
    server.configure(settings);
    await server.start();
    return server;
  }

  url(database = "postgres") {
    return `postgres://postgres@127.0.0.1:${this.port}/${database}`;
  }

  /** Takes effect at the next start or reload. */
  configure(settings: Settings) {
    const all = {
      port: this.port,
      listen_addresses: "127.0.0.1",
      unix_socket_directories: "",
      ...settings,
    };
    const lines = Object.entries(all).map(([name, value]) => `${name} = '${value}'\n`);
    appendFileSync(join(this.data, "postgresql.conf"), lines.join(""));
  }

  /** Runs one of PostgreSQL's programs as the server's user. */
  run(program: string, args: string[]) {
    const bin = postgresBin();
    if (!bin) throw new Error("PostgreSQL's server programs are not installed.");
    return promisify(execFile)(join(bin, program), args, { ...serverUser(), cwd: this.folder });
  }

  async start() {
    await this.run("pg_ctl", ["start", "-w", "-D", this.data, "-l", join(this.folder, "log")]);
  }

  /** An immediate stop is a crash: the next start replays the write-ahead log. */
  async stop(mode: "fast" | "immediate" = "fast") {
    await this.run("pg_ctl", ["stop", "-w", "-D", this.data, "-m", mode]);
  }

  async remove() {
    if (existsSync(join(this.data, "postmaster.pid"))) await this.stop("immediate");
    rmSync(this.folder, { recursive: true, force: true });
  }
}
