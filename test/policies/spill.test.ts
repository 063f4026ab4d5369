import { expect, test } from "vitest";
import { Spill } from "../../src/features/workflows/spill.js";
import { range } from "../support/queue-checks.js";

const placesOf = (sizes: number[], spill = new Spill()) => sizes.map((size) => spill.place(size));

/** How many characters Postgres writes, given that each step rewrites its whole column. */
function written(sizes: number[]) {
  const spill = new Spill();
  let [total, recent, sum] = [0, 0, 0];
  for (const size of sizes) {
    total += size;
    recent = spill.place(size) === "recent" ? recent + size : 0;
    sum += recent || total;
  }
  return sum;
}

test("steps go straight to `steps` while that is small", () => {
  expect(new Set(placesOf(Array(150).fill(100)))).toEqual(new Set(["steps"]));
  expect(placesOf([20_000, 100, 100])).toEqual(["steps", "recent", "recent"]);
});

test.for([
  ["equal steps", Array(1_000).fill(10_000)],
  ["one large step and then small ones", [1_000_000, ...Array(999).fill(50)]],
  ["growing steps", range(1_000).map((n) => 20 * n + 1)],
] as const)("%s write a tenth of what one column would", ([, sizes]) => {
  const inOneColumn = sizes.reduce((sum, size, n) => sum + size * (sizes.length - n), 0);
  expect(written([...sizes])).toBeLessThan(inOneColumn / 10);
});

test("a resumed run first joins what an earlier one may have left", () => {
  const spill = new Spill();
  spill.found(100_000);
  expect(placesOf([100, 100], spill)).toEqual(["steps", "recent"]);
});

test("near the limit of jsonb every step goes to `steps`, so that a step is what fails", () => {
  expect(placesOf([32_000_000, 100, 100])).toEqual(["steps", "steps", "steps"]);
});
