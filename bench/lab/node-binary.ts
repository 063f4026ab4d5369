import { execFileSync } from "node:child_process";

export interface NodeBinary {
  path: string;
  version: string;
}

/** Asks the binary for its version, so that no result goes out under the wrong one. */
export function nodeBinary(path: string, major: number): NodeBinary {
  const version = execFileSync(path, ["--print", "process.versions.node"]).toString().trim();
  if (version.startsWith(`${major}.`)) return { path, version };
  throw new Error(`${path} is Node ${version}, not Node ${major}.`);
}
