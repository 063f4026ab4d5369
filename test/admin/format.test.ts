import { expect, test } from "vitest";
import { errorText, explainJob } from "../../src/admin/diagnosis/explain.js";
import { relative, span } from "../../src/admin/format.js";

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
const until = new Date();
const workers = { kind: "worker", defined: true, count: 0, inHand: [], lastSeenAt: until };

test.for([
  [{ kind: "delay", until }, "It is delayed, and will be due soon."],
  [{ kind: "backoff", until }, "It is backing off after a failed attempt, and will be due soon."],
  [{ kind: "paused" }, "No worker will take it while ship is paused."],
  [
    { kind: "parent", job },
    "It waits for its parent #7, which is failed. Retry the parent, or cancel this job.",
  ],
  [
    { kind: "fifoKey", job },
    "It waits for its fifoKey, behind #7, which is failed. Retry or cancel that job.",
  ],
  [
    { ...workers, state: "none" },
    "It waits for a worker. No worker handles ship now. The last was seen soon.",
  ],
  [
    { ...workers, state: "busy", count: 2, inHand: [{ name: "import", count: 20 }] },
    "It waits for a worker. The 2 workers that handle ship are busy. Jobs claimed: 20 of import.",
  ],
  [{ kind: "limit", limit: "concurrency", max: 1 }, "Its name is at its limit of 1 job at once."],
  [
    { kind: "keyLimit", limit: "rate", max: 5, per: 60_000 },
    "Its key is at its limit of 5 jobs in 1m.",
  ],
])("the wait reason %o is a sentence", ([reason, text]) => {
  const mentions = { name: "ship", job: ({ id }) => `#${id}`, time: () => "soon" };
  expect(
    explainJob({ waitingFor: [reason] }, mentions)
      .flat()
      .join(""),
  ).toBe(text);
});

test("an error's line has what tells it from others", () => {
  const cause = { name: "error", message: "deadlock detected", code: "40P01" };
  expect(errorText({ name: "Error", message: "Failed query: update orders …", cause })).toBe(
    "Failed query: [40P01] deadlock detected",
  );
  expect(errorText({ name: "Error", message: "Request failed", status: 503 })).toBe(
    "[503] Request failed",
  );
  expect(errorText({ name: "Error", message: "Status 503", status: 503 })).toBe("Status 503");
});
