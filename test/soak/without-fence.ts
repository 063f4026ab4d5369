import { cpSync, mkdtempSync, readFileSync, rmSync, symlinkSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

const ROOT = fileURLToPath(new URL("../..", import.meta.url));
const FENCE = /job\.lease_token = (\$\{token\}) and \(job\.status \|\| '' = 'processing'/;

/**
 * A temporary copy of the library that accepts a write from any worker, whoever holds the job.
 * A process with `env` imports "drizzle-jobs" from it.
 */
export function libraryWithoutFence() {
  const source = readFileSync(join(ROOT, "src/core/settle/fence.ts"), "utf8");
  if (!FENCE.test(source)) throw new Error("The fence has changed. Update FENCE to match it.");

  const copy = mkdtempSync(join(tmpdir(), "drizzle-jobs-"));
  for (const name of ["src", "package.json", "tsconfig.json"]) {
    cpSync(join(ROOT, name), join(copy, name), { recursive: true });
  }
  symlinkSync(join(ROOT, "node_modules"), join(copy, "node_modules"));
  // The token stays in the statement, since the text for `job.complete` has a gap for it.
  writeFileSync(
    join(copy, "src/core/settle/fence.ts"),
    source.replace(FENCE, "$1 is not null and (true"),
  );
  return {
    env: { TSX_TSCONFIG_PATH: join(copy, "tsconfig.json") },
    remove: () => rmSync(copy, { recursive: true }),
  };
}
