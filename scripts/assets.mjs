// Bundles the dashboard's script and styles into a module of strings, so that an app's bundler has no
// file to carry along.
import { createHash } from "node:crypto";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { fileURLToPath } from "node:url";
import { buildSync } from "esbuild";

const inDashboard = (path) => fileURLToPath(new URL(`../src/dashboard/${path}`, import.meta.url));
const bundle = (file) =>
  buildSync({
    entryPoints: [inDashboard(`browser/${file}`)],
    bundle: true,
    minify: true,
    write: false,
  }).outputFiles[0].text;

const texts = JSON.stringify({
  styles: bundle("styles.css"),
  script: bundle("script.ts"),
  logo: readFileSync(inDashboard("browser/logo.svg"), "utf8"),
});
const version = createHash("sha256").update(texts).digest("hex").slice(0, 12);
const module = `// Made from browser/ by scripts/assets.mjs.
export const TEXTS: Record<"styles" | "script" | "logo", string> = ${texts};
export const VERSION: string = "${version}";
`;

// Tests may be reading it while another builds the package.
const target = inDashboard("bundled.ts");
if (!existsSync(target) || readFileSync(target, "utf8") !== module) writeFileSync(target, module);
