import { expect, test } from "vitest";
import { postgresBin } from "../support/postgres-server.js";
import { FAULTS } from "./faults.js";
import { soak } from "./soak.js";

const TIME_LIMIT = 240_000;
const soakTest = test.skipIf(!postgresBin());
const options = { timeout: TIME_LIMIT + 60_000 };

soakTest("every invariant holds through one fault of each kind", options, async () => {
  const plan = Object.keys(FAULTS);
  const signal = AbortSignal.timeout(TIME_LIMIT);
  const { figures, failures } = await soak({ jobs: 3_000, plan, seed: "1", signal });

  expect(failures).toEqual([]);
  expect(figures.jobs).toBeGreaterThanOrEqual(3_000);
  expect(figures["jobs recovered from a lost worker"]).toBeGreaterThan(0);
});

soakTest(
  "with the fence taken out, the soak finds a write that was made twice",
  options,
  async () => {
    const plan = Array(2).fill("freeze a worker as it starts a job");
    const signal = AbortSignal.timeout(TIME_LIMIT);
    // Each of these jobs writes, so the one that is frozen is sure to show it.
    const how = { withoutFence: true, only: ["ledger.ts"] };
    const { failures } = await soak({ jobs: 1_000, plan, seed: "1", signal, ...how });

    expect(failures).toContainEqual(expect.stringMatching(/more than once|not \w+ exactly once/));
  },
);
