import { expect, test } from "vitest";
import { openFlow } from "../features/workflows/support.js";
import { statuses } from "../support/queue-checks.js";

test("`steps` stands in for steps, sleeps, messages, children, streams and races", async () => {
  const { db, t, queue, flow, note, double } = await openFlow();
  const other = queue.message("other");
  const real = expect.unreachable;
  const steps = {
    step: { n: 1 },
    failing: new Error("Declined"),
    sleep: true,
    message: "yes",
    list: { name: "other", data: 5 },
    late: undefined,
    child: 8,
    failed: new Error("No double"),
    many: [2, new Error("No")],
    words: ["a"],
    race: { winner: "a", value: 1 },
  };
  const handler = async (job) => [
    await job.step("step", real),
    await job.step("failing", real).catch(({ message }) => message),
    await job.step("own", () => "ran"),
    (await job.sleep("sleep", "1d")) ?? "woke",
    (await job.receive("message", note)).data,
    (await job.receive("list", [note, other])).name,
    (await job.receive("late", note, { timeout: "1d" })) ?? "none",
    await job.call("child", double, 1),
    await job.call("failed", double, 1).catch(({ code, cause }) => [code, cause.message]),
    (await job.callMany("many", double, [1, 2])).map(({ status }) => status),
    await job.stream("words", real),
    (await job.race("race", { a: real })).winner,
  ];
  for (const interrupt of [false, true]) {
    expect((await t.run(flow, handler, null, { steps, interrupt })).result).toEqual([
      ...[{ n: 1 }, "Declined", "ran", "woke", "yes", "other", "none", 8],
      ...[["JOB_FAILED", "No double"], ["completed", "failed"], ["a"], "a"],
    ]);
  }
  expect(await statuses(db)).toEqual(["completed", "completed"]);
});

test("a stand-in that does not fit its schema fails the job", async () => {
  const { t, flow, double } = await openFlow();
  const run = await t.run(flow, (job) => job.call("child", double, 1), null, {
    steps: { child: "two" },
  });
  expect(run).toMatchObject({ status: "failed", error: { code: "INVALID_RESULT" } });
});

test("`interrupt` replays after each step, which shows an effect outside them", async () => {
  const { t, flow } = await openFlow();
  const did: string[] = [];
  const handler = async (job) => {
    did.push("outside");
    for (const name of ["a", "b"]) await job.step(name, () => did.push(name));
    return job.attempt;
  };
  expect((await t.run(flow, handler, null, { interrupt: true })).result).toBe(1);
  expect(did).toEqual(["outside", "a", "outside", "b", "outside"]);
});

test("advance gives the failures that it saw", async () => {
  const { db, t, flow, worker } = await openFlow();
  const error = new Error("No");
  const working = worker().handle(flow, () => Promise.reject(error));
  const { id } = await flow.enqueue(db, null, { maxAttempts: 2 });
  expect(await t.advance("1h", working)).toEqual([
    { id, name: "flow", attempt: 1, status: "retrying", error },
    { id, name: "flow", attempt: 2, status: "failed", error },
  ]);
  expect(await t.advance("1h", working)).toEqual([]);
});
