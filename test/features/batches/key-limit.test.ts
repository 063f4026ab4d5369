import { expect, test } from "vitest";
import { eventually } from "../../support/events.js";
import { range } from "../../support/queue-checks.js";
import { openBatches } from "./support.js";

test("a full batch goes at once when one limit key has most of the jobs", async () => {
  const { add, batcher, sizes } = await openBatches({ keyLimit: { key: (n) => Math.min(n, 4) } });
  await add(range(200));
  await batcher(undefined, { wait: "1h", concurrency: 1 }, { pollInterval: 50 }).start();
  await eventually(() => expect(sizes()).toEqual([100, 100]), 5_000);
});
