import { setTimeout as sleep } from "node:timers/promises";
import { describe, expect, test } from "vitest";
import { eventually, gate } from "../../../support/events.js";
import { openFlow } from "../support.js";

test("Promise.all and allSettled park once the steps have ended, and share messages in order", async () => {
  const { db, t, flow, note } = await openFlow();
  const run = await t.run(flow, async (job) => {
    const [[one, two], [nap]] = await Promise.all([
      Promise.all([job.receive("one", note), job.receive("two", note)]),
      Promise.allSettled([job.sleep("nap", "1h")]),
      job.step("slow", () => sleep(50, "done")),
    ]);
    return [one.data, two.data, nap.status];
  });
  expect(run).toMatchObject({ status: "parked", steps: { slow: "done" } });
  for (const text of ["a", "b"]) await note.send(db, run.id, text);
  expect((await run.again()).status).toBe("parked");
  await t.advance("1h");
  expect((await run.again()).result).toEqual(["a", "b", "fulfilled"]);
});

test.each(["race", "any"])("Promise.%s goes to the earlier news on every run", async (method) => {
  const { db, t, flow, note } = await openFlow();
  for (const winner of ["message", "sleep"]) {
    const winners: unknown[] = [];
    const run = await t.run(flow, async (job) => {
      const nap = job.sleep("nap", "1h").then(() => "sleep");
      const answer = job.receive("answer", note).then(({ data }) => data);
      winners.push(await Promise[method](winner === "sleep" ? [answer, nap] : [nap, answer]));
      await Promise.all([nap, answer]);
      return job.snooze(0);
    });
    if (winner === "sleep") await t.advance("2h");
    await note.send(db, run.id, "message");
    await t.advance("2h");
    await run.again();
    await run.again();
    expect(winners).toEqual([winner, winner]);
  }
});

test("a sleep beats a slow step, also when a later run has both at once", async () => {
  const { t, flow } = await openFlow();
  const finish = gate<string>();
  const winners: unknown[] = [];
  const run = await t.run(flow, async (job) => {
    winners.push(await Promise.race([job.step("slow", () => finish.opened), job.sleep("nap", 0)]));
    finish.open("step");
    return job.snooze(0);
  });
  expect((await run.again()).steps.slow).toBe("step");
  expect(winners).toEqual([undefined, undefined]);
});

test("one deadline ends a loop of receives", async () => {
  const { db, t, begin, note } = await openFlow();
  const { id, worker, state } = await begin(async (job) => {
    const deadline = job.sleep("deadline", "1h");
    for (const got: string[] = []; ; ) {
      const message = await Promise.race([deadline, job.receive(got.length, note)]);
      if (!message) return got;
      got.push(message.data);
    }
  });
  for (const text of ["a", "b"]) {
    await note.send(db, id, text);
    await t.advance("20m", worker);
  }
  await t.advance("20m", worker);
  expect((await state()).result).toEqual(["a", "b"]);
});

test.each(["then", "catch", "finally"])("a loser behind %s takes no message", async (method) => {
  const { db, t, flow, note } = await openFlow();
  const run = await t.run(flow, async (job) => {
    await Promise.race([job.receive("loser", note)[method](() => {}), job.sleep("nap", 0)]);
    await job.sleep("rest", "1h");
    return job.receive("later", note, { timeout: 0 });
  });
  await note.send(db, run.id, "kept");
  await run.again();
  await t.advance("1h");
  expect((await run.again()).result).toEqual({ name: "note", data: "kept" });
});

test("a losing branch that reaches a wait during job.complete does not fail the job", async () => {
  const { t, flow } = await openFlow();
  const [completing, reached] = [gate(), gate()];
  const run = await t.run(flow, async (job) => {
    const remind = async () => {
      await completing.opened;
      reached.open();
      await job.sleep("next reminder", "1d");
    };
    await Promise.race([job.sleep("winner", 0), remind()]);
    return job.complete(async () => {
      completing.open();
      await reached.opened;
      return "done";
    });
  });
  expect(run).toMatchObject({ status: "completed", result: "done" });
});

describe("work that is in no step", () => {
  test("runs to its end before a wait is awaited", async () => {
    const { t, flow, note } = await openFlow();
    const run = await t.run(flow, async (job) => {
      const answer = job.receive("answer", note);
      await sleep(100);
      await job.step("ask", () => "asked");
      return await answer;
    });
    expect(run).toMatchObject({ status: "parked", steps: { ask: "asked" } });
  });

  describe.each([false, true])("with middleware: %s", (wrapped) => {
    test.each([
      ["takes a step", (job) => job.step("next", () => "went on")],
      ["returns", () => "went on"],
      ["completes", (job) => job.complete(() => "went on")],
      ["awaits an earlier wait", (_, earlier) => earlier.then(() => "went on")],
    ])("wakes the parked job when it %s", async (_, goOn) => {
      const { db, flow, worker, note, row } = await openFlow();
      const work = gate();
      const working = worker();
      if (wrapped) working.use(async (_job, next) => await next());
      working.handle(flow, async (job) => {
        const earlier = job.sleep("earlier", 0);
        const branch = work.opened.then(() => goOn(job, earlier));
        return await Promise.race([job.receive("answer", note), branch]);
      });
      const { id } = await flow.enqueue(db);
      await working.drain();
      expect((await row(id)).djParked).toMatchObject({ messages: ["note"] });

      work.open();
      await eventually(async () => expect((await row(id)).djParked).toBeNull());
      await working.drain();
      expect(await row(id)).toMatchObject({ result: "went on", attempt: 1 });
    });
  });
});

test.each([
  ["awaits", async (job, note) => await job.receive("answer", note)],
  ["returns", async (job, note) => job.receive("answer", note)],
  ["races", (job, note) => Promise.race([job.receive("answer", note), job.sleep("nap", "9d")])],
  ["joins", (job, note) => Promise.all([job.receive("answer", note), job.step("ask", () => 1)])],
])("a handler that only %s its waits is left alone meanwhile", async (_, handler) => {
  const { t, begin, note } = await openFlow();
  let runs = 0;
  const { worker } = await begin((job) => ++runs && handler(job, note));
  await t.advance("7d", worker);
  expect(runs).toBe(1);
});
