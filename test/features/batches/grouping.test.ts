import fc from "fast-check";
import { expect, test } from "vitest";
import { group, MAX_BATCH_BYTES, smallerThan } from "../../../src/features/batches/grouping.js";

const candidates = fc
  .array(
    fc.record({
      key: fc.constantFrom("a", "b", "2:a", ":a", "", undefined),
      limit: fc.constantFrom(null, null, 1, 2, 13),
      bytes: fc.constantFrom(1, 1, 1, MAX_BATCH_BYTES / 2, 2 * MAX_BATCH_BYTES),
      waited: fc.nat(1_000),
    }),
    { maxLength: 80, size: "max" },
  )
  .map((all) => all.map((traits, id) => ({ ...traits, id })));

function forAllGroups(check) {
  const property = fc.property(candidates, fc.integer({ min: 1, max: 8 }), (jobs, size) => {
    const groups = group(jobs, size).map((one) => ({
      ...one,
      jobs: one.ids.map((id) => jobs[id]),
    }));
    check(groups, jobs, size);
  });
  fc.assert(property, { seed: 1, numRuns: 150 });
}

const ascending = (numbers) => numbers.toSorted((a, b) => a - b);

test("every job is in one batch, and batches and their jobs keep their order", () => {
  forAllGroups((groups, jobs) => {
    expect(ascending(groups.flatMap(({ ids }) => ids))).toEqual(jobs.map(({ id }) => id));
    for (const ids of [groups.map(({ ids }) => ids[0]), ...groups.map(({ ids }) => ids)])
      expect(ids).toEqual(ascending(ids));
  });
});

test("a batch has one key, and keeps within the size, each job's limit and the bytes", () => {
  forAllGroups((groups, _, size) => {
    for (const { jobs, bytes, waited } of groups) {
      const most = jobs.map(({ key, limit }) => (key === undefined ? 1 : (limit ?? size)));
      expect(jobs.length).toBeLessThanOrEqual(Math.min(size, ...most));
      expect(new Set(jobs.map(({ key }) => key)).size).toBe(1);
      expect(bytes).toBe(jobs.reduce((sum, job) => sum + job.bytes, 0));
      if (jobs.length > 1) expect(bytes).toBeLessThanOrEqual(MAX_BATCH_BYTES);
      expect(waited).toBe(Math.max(...jobs.map((job) => job.waited)));
    }
  });
});

test("a batch is left short only if no later job could join it", () => {
  forAllGroups((groups, all) => {
    for (const { jobs } of groups.filter(({ full }) => !full)) {
      const { id, key, limit } = jobs.at(-1);
      expect(all.slice(id + 1).filter((job) => job.key === key && job.limit === limit)).toEqual([]);
    }
  });
});

test.for([[[2, 1]], [[500, 63, 8, 1]], [[10_000, 1_250, 157, 20, 3, 1]]])(
  "batches that throw shrink as %j",
  ([sizes]) => expect(sizes.slice(0, -1).map(smallerThan)).toEqual(sizes.slice(1)),
);
