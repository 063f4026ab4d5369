// The package as users get it: packed, then installed into a project outside the checkout.
import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import {
  cp,
  mkdir,
  mkdtemp,
  readdir,
  readFile,
  rename,
  rm,
  stat,
  symlink,
  writeFile,
} from "node:fs/promises";
import { tmpdir } from "node:os";
import { basename, delimiter, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

export const root = fileURLToPath(new URL("../..", import.meta.url));

/** For hooks and tests that install. With a cold npm cache that can take minutes. */
export const INSTALL_TIMEOUT = 600_000;

type Env = Record<string, string | undefined>;

/** A temporary folder to write files and run programs in. */
export class Project {
  readonly folder: string;
  /** Environment variables for every program run here. */
  readonly variables: Env = {};

  constructor(folder: string) {
    this.folder = folder;
  }

  static async create() {
    return new Project(await mkdtemp(join(tmpdir(), "drizzle-jobs-app-")));
  }

  /** A folder inside this one, which shares its node_modules. */
  async child(files: Record<string, string> = {}) {
    const child = new Project(await mkdtemp(join(this.folder, "app-")));
    await child.write(files);
    return child;
  }

  async write(files: Record<string, string>) {
    for (const [name, text] of Object.entries(files)) {
      const path = join(this.folder, name);
      await mkdir(dirname(path), { recursive: true });
      await writeFile(path, text);
    }
  }

  read(name: string) {
    return readFile(join(this.folder, name), "utf8");
  }

  /** The environment of a program run here: installed programs are on its PATH, as with npx. */
  env(extra: Env = {}): Env {
    const bins = [this.folder, dirname(this.folder)].map((at) => join(at, "node_modules", ".bin"));
    const PATH = [...bins, process.env.PATH].join(delimiter);
    return {
      ...process.env,
      PATH,
      NODE_PATH: undefined,
      NO_COLOR: "1",
      ...this.variables,
      ...extra,
    };
  }

  /** Resolves to all that the program printed. If it fails, the error holds that text. */
  run(program: string, args: string[] = [], env: Env = {}) {
    return new Promise<string>((resolve, reject) => {
      const options = { cwd: this.folder, env: this.env(env) };
      execFile(program, args, options, (error, stdout, stderr) =>
        error ? reject(new Error(`${error.message}\n${stdout}`)) : resolve(stdout + stderr),
      );
    });
  }

  remove() {
    return rm(this.folder, { recursive: true, force: true });
  }
}

/** A copy of the working tree to build in, so that the checkout's own dist/ is never touched. */
export async function copyOfCheckout() {
  const copy = await Project.create();
  const filter = (path: string) => ![".git", "node_modules", "dist"].includes(basename(path));
  await cp(root, copy.folder, { recursive: true, filter });
  return copy;
}

/** The path of what `npm pack` makes. It is kept until a source changes, for all test files. */
export async function packed() {
  const tarball = join(root, "node_modules/.cache/drizzle-jobs", `${await hashOfSources()}.tgz`);
  if (await stat(tarball).catch(() => false)) return tarball;

  await mkdir(dirname(tarball), { recursive: true });
  const destination = await mkdtemp(`${tarball}-`);
  const copy = await copyOfCheckout();
  try {
    await symlink(join(root, "node_modules"), join(copy.folder, "node_modules"), "junction");
    await copy.run("npm", ["pack", "--pack-destination", destination]);
    const [name] = await readdir(destination);
    await rename(join(destination, name as string), tarball); // atomic, since two test files may race
    return tarball;
  } finally {
    await Promise.all([copy.remove(), rm(destination, { recursive: true })]);
  }
}

async function hashOfSources() {
  const hash = createHash("sha256");
  const paths = await readdir(root);
  for (const folder of ["src", "scripts", "docs"].filter((name) => paths.includes(name))) {
    const names = await readdir(join(root, folder), { recursive: true });
    paths.push(...names.map((name) => join(folder, name)));
  }
  for (const path of paths.sort()) {
    const file = join(root, path);
    if ((await stat(file)).isFile()) hash.update(path).update(await readFile(file));
  }
  return hash.digest("hex").slice(0, 16);
}

/** These packages at the versions in our lockfile, which npm's cache already has. */
export async function lockedVersions(...names: string[]) {
  const { packages } = JSON.parse(await readFile(join(root, "package-lock.json"), "utf8"));
  return Object.fromEntries(names.map((name) => [name, packages[`node_modules/${name}`].version]));
}

/**
 * Makes an ES module project with the packed package and `dependencies`, which may also name
 * another source of "drizzle-jobs". The caller removes it.
 */
export async function installProject(dependencies: Record<string, string>) {
  const source = dependencies["drizzle-jobs"] ?? `file:${await packed()}`;
  const manifest = { type: "module", dependencies: { ...dependencies, "drizzle-jobs": source } };
  const project = await Project.create();
  try {
    await project.write({ "package.json": JSON.stringify(manifest) });
    await project.run("npm", ["install", "--prefer-offline", "--no-audit", "--no-fund"]);
    return project;
  } catch (error) {
    await project.remove();
    throw error;
  }
}
