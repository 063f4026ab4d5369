import { setImmediate as pause } from "node:timers/promises";
import { createQueue } from "drizzle-jobs";
import { and } from "drizzle-orm";
import { beforeEach, expect, test, vi } from "vitest";
import { z } from "zod";
import * as schema from "../../../examples/shop/schema.js";
import { refusalOf } from "../../support/queue-checks.js";
import { openFlow } from "./support.js";

// `t.run` logs each failed attempt.
beforeEach(() => {
  for (const level of ["warn", "error"] as const) vi.spyOn(console, level).mockReturnValue();
});

const swallow = () => {};

test("a wait in the wrong place fails the job for good, even if it is caught", async () => {
  const { t, flow, note } = await openFlow();
  const later = (wait) => async () => {
    await pause();
    await wait();
  };
  const cases: [RegExp, (job) => Promise<unknown>][] = [
    [/after job\.snooze.*job\.sleep/, (job) => job.snooze(1).then(() => job.sleep("a", 1))],
    [/receive.*inside job\.complete/, (job) => job.complete(later(() => job.receive("a", note)))],
    [/receive.*inside job\.step/, (job) => job.step("a", () => job.receive("b", note))],
    [
      /inside job\.step/,
      (job) =>
        job.step(
          "a",
          later(() => job.sleep("b", "1h")),
          { transaction: true },
        ),
    ],
    [
      /inside job\.complete/,
      (job) => {
        const nap = job.sleep("a", "1h");
        return job.complete(later(() => nap));
      },
    ],
    [
      /inside job\.step/,
      (job) => {
        const nap = job.sleep("a", "1h");
        return job.step("b", () => nap);
      },
    ],
  ];
  for (const [advice, misuse] of cases) {
    const { status, error } = await t.run(flow, (job) => misuse(job).catch(swallow));
    expect(error).toMatchObject({ code: "INVALID_STEP", message: expect.stringMatching(advice) });
    expect(status).toBe("failed");
  }
});

test("a name that a deploy gives to something else fails the job for good", async () => {
  const { db, t, queue, flow, note } = await openFlow();
  const renamed = queue.message("renamed");
  const step = (job) => job.step("x", () => 1);
  const sleep = (job) => job.sleep("x", "1h");
  const receive = (job) => job.receive("x", note);
  const cases: [RegExp, ...((job) => unknown)[]][] = [
    [/was job\.step\(\).* now job\.sleep\(\)/, step, sleep],
    [/was job\.sleep\(\).* now job\.step\(\)/, sleep, step],
    [/was job\.sleep\(\).* now job\.receive\(\)/, sleep, (job) => receive(job).catch(swallow)],
    [/received "note"/, receive, (job) => job.receive("x", renamed)],
  ];
  for (const [advice, ...versions] of cases) {
    const first = await t.run(flow, async (job) => {
      await note.send(db, job.id, "hello");
      await versions.shift()?.(job);
      return job.snooze(0);
    });
    const { status, error } = await first.again();
    expect(error).toMatchObject({ code: "INVALID_STEP", message: expect.stringMatching(advice) });
    expect(status).toBe("failed");
  }
});

test("bad arguments are refused by the name of the call", async () => {
  const { t, flow, note } = await openFlow();
  const foreign = createQueue(schema).message("note");
  const cases: [RegExp, (job) => unknown][] = [
    [/job\.sleep: the name/, (job) => job.sleep(undefined, "1h")],
    [/job\.sleep: the time/, (job) => job.sleep("1h")],
    [/job\.sleep: the time/, (job) => job.sleep("a", new Date(Number.NaN))],
    [/job\.sleep: the time/, (job) => job.sleep("a", "2030-01-01T00:00")],
    [/job\.receive: the name/, (job) => job.receive(note)],
    [/job\.receive: the second/, (job) => job.receive("a", "note")],
    [/job\.receive: the second/, (job) => job.receive("a", foreign)],
    [/job\.receive: the list/, (job) => job.receive("a", [])],
    [/job\.receive: timeout/, (job) => job.receive("a", note, { timeout: "soon" })],
    [/job\.receive.*within/, (job) => job.receive("a", note, { within: "1h" })],
    [/"a" came twice/, (job) => job.sleep("a", 0).then(() => job.sleep("a", 0))],
  ];
  for (const [text, misuse] of cases)
    expect(String((await t.run(flow, misuse)).error)).toMatch(text);
});

test("a bad send is refused before any SQL", async () => {
  const note = createQueue(schema).message("note", z.string());
  const invalid = await refusalOf((db) => note.send(db, 1, 5 as never));
  expect(invalid.message).toMatch(/^Invalid data for message "note"/);
  const everyJob = await refusalOf((db) => note.send(db, and() as never, "hello"));
  expect(everyJob.message).toMatch(/send of "note": the second argument/);
});

test("a job in a batch cannot wait", async () => {
  const { t, flow } = await openFlow();
  const [{ error }] = await t.runBatch(flow, ({ jobs }) => Object(jobs[0]).sleep("a", 1), [null]);
  expect(error).toMatchObject({ code: "UNSUPPORTED", message: expect.stringContaining("sleep()") });
});

test.each(["handler", "middleware", "step", "completion", "batch"])(
  "waitFor in a %s is pointed to job.call, once",
  async (place) => {
    const { db, t, flow, double, worker, logs } = await openFlow();
    const { id } = await t.run(double, () => 2, 1);
    const wait = async () => {
      await pause();
      return [await double.waitFor(db, id)];
    };
    const working = worker();
    if (place === "middleware") working.use(async (_job, next) => await next());
    const handler = (job) => {
      if (place === "step") return job.step("a", wait);
      return place === "completion" ? job.complete(wait) : wait();
    };
    if (place === "batch") working.handleBatch(flow, handler, { size: 1 });
    else working.handle(flow, handler);

    await working.drain();
    await wait();
    expect(logs).toEqual([]);
    await flow.enqueueMany(db, [null, null]);
    await working.drain();
    expect(logs).toEqual([expect.stringContaining("Use job.call()")]);
  },
);
