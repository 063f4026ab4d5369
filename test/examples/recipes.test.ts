import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { launch } from "../support/processes.js";

const folder = new URL("../../examples/recipes/", import.meta.url);
const recipes = readdirSync(folder).filter((name) => name !== "setup.ts");

test.for(recipes)(
  "the recipe %s prints what it says, and exits",
  { timeout: 180_000 },
  async (name) => {
    const file = new URL(name, folder);
    const [, promised] = readFileSync(file, "utf8").split("// Prints:\n");
    const recipe = launch(file);
    const { code } = await recipe.exited;
    expect(recipe.output).toBe(promised.replace(/^\/\/ /gm, ""));
    expect(code).toBe(0);
  },
);
