import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { inboxOf, statuses } from "../../support/queue-checks.js";
import { openFlow } from "./support.js";

test("a job asks, waits a week for its answer, cools off, calls a child and completes", async () => {
  const { db, t, begin, note, double } = await openFlow();
  let asked = 0;
  const { id, worker, state } = await begin(async (job) => {
    await job.step("ask", () => ++asked);
    const answer = await job.receive("answer", note, { timeout: "7d" });
    await job.sleep("cool-off", "1h");
    const doubled = await job.call("double", double, 21);
    return job.complete(() => ({ answer, doubled, attempt: job.attempt }));
  });
  expect(await state()).toMatchObject({ status: "pending", attempt: 0, lockedUntil: null });

  await t.advance("6d", worker);
  expect(await note.send(db, id, "yes")).toBe(1);
  await t.advance("59m", worker);
  expect((await state()).status).toBe("pending");
  await t.advance("1m", worker);
  expect(await state()).toMatchObject({
    status: "completed",
    result: { answer: { name: "note", data: "yes" }, doubled: 42, attempt: 1 },
  });
  expect(await inboxOf(db, id)).toEqual([]);
  expect(asked).toBe(1);
});

test("a cancel and a retry spread to children and theirs", async () => {
  const { db, queue, worker, flow, double } = await openFlow();
  const middle = queue.define("middle");
  const callers = worker()
    .handle(flow, (job) => job.call("down", middle))
    .handle(middle, (job) => job.callMany("down", double, [1, 2]));
  const { id } = await flow.enqueue(db);
  await callers.drain();

  expect(await queue.cancel(db, id)).toBe(1);
  expect(await statuses(db)).toEqual(Array(4).fill("cancelled"));
  expect(await queue.retry(db, id)).toBe(1);
  await worker()
    .handle(double, () => 0)
    .drain();
  await callers.drain();
  expect(await statuses(db)).toEqual(Array(4).fill("completed"));
});

describe("after a race", () => {
  test("plain work runs once, and the loser takes no message", async () => {
    const { db, t, begin, note } = await openFlow();
    let worked = 0;
    const { id, worker, state } = await begin(async (job) => {
      const first = await Promise.race([
        job.receive("early", note),
        job.sleep("limit", "1h").then(() => "late"),
      ]);
      await sleep(100);
      worked++;
      return [first, (await job.receive("later", note)).data];
    });
    await t.advance("1h", worker);
    expect(worked).toBe(1);
    await note.send(db, id, "kept");
    await worker.drain();
    expect((await state()).result).toEqual(["late", "kept"]);
  });

  test("between async functions, a job that was parked too soon is woken", async () => {
    const { t, begin, note } = await openFlow();
    const { worker, state } = await begin(async (job) => {
      await Promise.race([
        (async () => await job.receive("answer", note))(),
        (async () => await job.sleep("limit", "1h"))(),
      ]);
      await sleep(200);
      return "done";
    });
    await t.advance("1h", worker);
    await expect
      .poll(() => worker.drain().then(state), { timeout: 30_000 })
      .toMatchObject({ result: "done" });
  });
});

test("callMany gives each child's end in order", async () => {
  const { begin, double } = await openFlow();
  const { state } = await begin((job) => job.callMany("all", double, [1, -2, 3]));
  expect((await state()).result).toMatchObject([
    { status: "completed", result: 2 },
    { status: "failed", error: { message: "No double of -2" } },
    { status: "completed", result: 6 },
  ]);
});

test.each([
  [
    "a step after snooze",
    (job) => job.snooze("1s").then(() => job.step("a", () => 1)),
    /job\.sleep/,
  ],
  ["a wait in complete", (job) => job.complete(() => job.sleep("a", "1s")), /inside job\.complete/],
  [
    "a wait in a step",
    (job) =>
      job.step("a", async () => {
        await sleep(1);
        await job.sleep("b", "1s");
      }),
    /inside job\.step/,
  ],
])("%s fails the job for good, and names the right call", async (_, handler, advice) => {
  const { begin, logs } = await openFlow();
  const { state } = await begin(handler);
  expect(await state()).toMatchObject({ status: "failed", attempt: 1 });
  expect(logs.join()).toMatch(advice);
});
