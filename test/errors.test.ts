import { build } from "esbuild";
import { expect, test } from "vitest";

test("a minified PermanentError keeps its name", async () => {
  const contents =
    'import { PermanentError } from "./src/errors.ts"; export default PermanentError';
  const stdin = { contents, resolveDir: process.cwd() };
  const options = { stdin, bundle: true, minify: true, format: "esm", write: false };
  const [{ text }] = (await build(options)).outputFiles;
  const { default: Minified } = await import(`data:text/javascript,${encodeURIComponent(text)}`);
  expect(Minified.name).not.toBe("PermanentError");
  expect(new Minified("No").name).toBe("PermanentError");
});
