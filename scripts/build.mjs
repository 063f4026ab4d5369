// Two builds, because Drizzle ships separate declarations for `import` and `require`,
// and a table typed by one is not a table to the other.
import { execSync } from "node:child_process";
import { rmSync, writeFileSync } from "node:fs";
import "./assets.mjs";

const tsc = (flags) => execSync(`tsc -p tsconfig.build.json ${flags}`, { stdio: "inherit" });

rmSync("dist", { recursive: true, force: true });
tsc("--outDir dist/esm");
tsc("--outDir dist/cjs --module commonjs --moduleResolution bundler");
writeFileSync("dist/cjs/package.json", '{ "type": "commonjs", "sideEffects": false }\n');
