import { expect, test } from "vitest";
import { explainWait, relative, span } from "../../src/admin/format.js";

test.for([
  [-3, "0ms"],
  [85.4, "85ms"],
  [1_240, "1.2s"],
  [9_990, "10s"],
  [250_000, "4m 10s"],
  [2_712_000, "45m"],
  [3_599_600, "1h"],
  [1_200 * 86_400_000, "1,200d"],
])("%d ms is written %s", ([ms, text]) => {
  expect(span(ms)).toBe(text);
});

test.for([
  [-900, "just now"],
  [-2_400, "2s ago"],
  [7_200_000, "in 2h"],
  [8.64e15, "never"],
  [-8.64e15, "long ago"],
])("%d ms from now is written %s", ([ms, text]) => {
  expect(relative(new Date(ms), new Date(0))).toBe(text);
});

const job = { id: 7, name: "charge", status: "failed" };

test.for([
  [{ kind: "delay" }, "It is delayed, and will be due soon."],
  [{ kind: "backoff" }, "It is backing off after a failed attempt, and will be due soon."],
  [{ kind: "paused" }, "No worker will take it while ship is paused."],
  [{ kind: "parent", job }, "It waits for its parent #7, which is failed."],
  [{ kind: "fifoKey", job }, "It waits its turn on its fifoKey, behind #7, which is failed."],
  [{ kind: "limit", limit: "concurrency", max: 1 }, "Its name is at its limit of 1 job at once."],
  [
    { kind: "keyLimit", limit: "rate", max: 5 },
    "Its key is at its limit of 5 jobs in each period.",
  ],
])("the wait reason %o is a sentence", ([reason, text]) => {
  const mentions = { name: "ship", job: ({ id }) => `#${id}`, time: () => "soon" };
  expect(explainWait(reason, mentions).join("")).toBe(text);
});
