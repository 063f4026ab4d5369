import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { Project, root } from "../support/packed.js";
import { launch } from "../support/processes.js";
import { pgliteTemplate } from "../support/shop.js";

const folder = join(root, "examples/recipes");
const QUICK_SETUP = join(root, "test/examples/programs/recipe-setup.ts");
const recipes = readdirSync(folder).filter((name) => name !== "setup.ts");

async function expectPrinted(file: string, input = {}) {
  const [, promised] = readFileSync(file, "utf8").split("// Prints:\n");
  const recipe = launch(file, input);
  const { code } = await recipe.exited;
  expect(recipe.output).toBe(promised.replace(/^\/\/ /gm, ""));
  expect(code).toBe(0);
}

test("a recipe runs on the setup that they all share", () =>
  expectPrinted(join(folder, recipes[0])));

test.for(recipes)("the recipe %s prints what it says, and exits", async (name) => {
  const text = readFileSync(join(folder, name), "utf8").replace(/(?<=from )"(\..+)"/g, (_, path) =>
    JSON.stringify(path === "./setup.js" ? QUICK_SETUP : join(folder, path)),
  );
  const copy = await Project.create();
  onTestFinished(() => copy.remove());
  await copy.write({ [name]: text });
  await expectPrinted(join(copy.folder, name), { template: await pgliteTemplate() });
});
