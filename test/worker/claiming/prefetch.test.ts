import { expect, test } from "vitest";
import {
  BATCH_CHARACTERS,
  MAX_BATCH,
  newLoad,
  noteClaim,
  noteRelease,
  noteRun,
  planClaims,
} from "../../../src/worker/claiming/prefetch.js";

const load = (values = {}, concurrency = 10) => ({ ...newLoad(concurrency), ...values });
const quick = (values = {}) => load({ runTime: 0.01, allowance: MAX_BATCH, ...values });

/** The plan for each of `wanting`, on a worker with ten slots. */
function plan(wanting, others = []) {
  const plans = planClaims([...wanting, ...others], wanting, 10);
  return wanting.map((name) => plans.get(name));
}

test("a name that has never run, or runs slowly, gets its free slots and no more", () => {
  expect(plan([load()])).toEqual([{ size: 10, prefetch: false }]);
  expect(plan([load({ runTime: 500, allowance: 100, running: 7 })])).toEqual([
    { size: 3, prefetch: false },
  ]);
  expect(plan([load({ running: 10 })])).toEqual([undefined]);
});

test("free slots go to the name that has the fewest, up to its own concurrency", () => {
  const sizes = (names) => plan(names).map((claim) => claim?.size);
  expect(sizes([load({ running: 4 }), load()])).toEqual([1, 5]);
  expect(sizes([load({}, 2), load()])).toEqual([2, 8]);
  expect(sizes([load({ running: 9 }), load()])).toEqual([undefined, 1]);
});

test("slots that a claim under way will fill are not dealt twice", () => {
  expect(plan([load()], [load({ reserved: 6 })])).toEqual([{ size: 4, prefetch: false }]);
});

test("a backlog of quick jobs leaves room for another name", () => {
  expect(plan([load()], [quick({ running: 10, queued: 500 })])).toEqual([
    { size: 10, prefetch: false },
  ]);
});

test("claims of quick jobs grow while they come back full, and shrink when one does not", () => {
  const name = load();
  noteRun(name, 0.01);
  const sizes = Array.from({ length: 7 }, () => {
    const [{ size }] = plan([name]);
    noteClaim(name, size, size, 20);
    return size;
  });
  expect(sizes).toEqual([10, 170, 2010, 2010, 2010, 2010, 2010]);

  noteClaim(name, 2010, 0, 0);
  expect(plan([name])).toEqual([{ size: 10, prefetch: false }]);
});

test("what is prefetched can start well within the 250 ms after which it goes back", () => {
  for (const runTime of [1, 5, 24]) {
    const [{ size, prefetch }] = plan([quick({ runTime })]);
    expect(prefetch).toBe(true);
    expect((size * runTime) / 10).toBeLessThan(125);
  }
});

test("after a release, claims grow back quickly to a quarter of their size, and then slowly", () => {
  const name = quick();
  // The jobs of one claim are released one by one.
  for (const _ of [1, 2, 3]) noteRelease(name);
  const sizes = Array.from({ length: 20 }, () => {
    const [{ size }] = plan([name]);
    noteClaim(name, size, size, 20);
    return size;
  });
  expect([...sizes.slice(0, 4), sizes.at(-1)]).toEqual([10, 170, 510, 560, 2010]);
});

test("large payloads keep a claim small, also for a while after the last one", () => {
  const name = quick();
  noteClaim(name, 500, 500, 500_000);
  noteClaim(name, 500, 500, 10);
  expect(plan([name])[0].size * 500_000).toBeLessThan(BATCH_CHARACTERS);
});

test("a name with plenty queued claims no more", () => {
  expect(plan([quick({ runTime: 5, queued: 200 })])).toEqual([undefined]);
  expect(plan([quick({ runTime: 5, queued: 20 })])[0].prefetch).toBe(true);
});

test("twenty backlogs take turns with large claims, and a name with none waits for no turn", () => {
  const backlogs = Array.from({ length: 20 }, () => load({ runTime: 10, allowance: 2_000 }, 200));
  const rare = load({}, 200);
  const plans = planClaims([...backlogs, rare], [...backlogs, rare], 200);

  expect([...plans.keys()].map((name) => backlogs.indexOf(name))).toEqual([0, 1, 2, 3, 4, -1]);
  expect(plans.get(backlogs[0]).size).toBeGreaterThan(300);
});
