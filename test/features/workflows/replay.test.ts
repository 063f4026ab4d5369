// A replay does what the first run did: kept errors, the order of outcomes, and deploys.
import { setTimeout as sleep } from "node:timers/promises";
import { JobsError } from "drizzle-jobs";
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { allAttempts, range, statuses, stepsOf } from "../../support/queue-checks.js";
import { openFlow } from "./support.js";

/** Steps that note their names. Those in `failing` throw that many times. */
function recorder(failing: Record<string, number> = {}) {
  const did: string[] = [];
  const step = (job, name: string) =>
    job.step(name, () => {
      did.push(name);
      if (failing[name]-- > 0) throw new Error(`No ${name}`);
    });
  return { did, step };
}

describe("an error that the handler has acted on", () => {
  test("keeps a saga on its way back through a wait", async () => {
    const { begin, double } = await openFlow();
    const { did, step } = recorder({ charge: 1 });
    const { state } = await begin(async (job) => {
      await step(job, "reserve");
      try {
        await step(job, "charge");
      } catch {
        await step(job, "release");
        await job.call("apology", double, 1);
        return "declined";
      }
      await step(job, "ship");
    });
    expect([did, (await state()).result]).toEqual([["reserve", "charge", "release"], "declined"]);
  });

  test("comes once for each try under one name", async () => {
    const { t, begin } = await openFlow();
    const { did, step } = recorder({ charge: 4 });
    const { worker, state } = await begin(async (job) => {
      for (const n of range(9)) {
        try {
          await step(job, "charge");
          return n;
        } catch {
          await job.sleep(n, "1d");
        }
      }
    });
    await t.advance("9d", worker);
    expect([did.length, (await state()).result]).toEqual([5, 4]);
  });

  test("fails the job for good if it is thrown on, and a retry does not undo it", async () => {
    const { db, queue, begin } = await openFlow();
    const { did, step } = recorder({ charge: 1 });
    const { id, worker, state } = await begin(async (job) => {
      await step(job, "charge").catch(async (cause) => {
        await step(job, "release");
        throw new Error("Declined", { cause });
      });
      await step(job, "ship");
    });
    expect((await state()).status).toBe("failed");
    await queue.retry(db, id);
    await worker.drain();
    expect([did, (await state()).status]).toEqual([["charge", "release"], "failed"]);
  });

  test("keeps a retry away from the child that failed", async () => {
    const { db, queue, begin, double } = await openFlow();
    const { did, step } = recorder();
    const { id, worker } = await begin(async (job) => {
      await job.call("charge", double, -1).catch(async (error) => {
        await step(job, "release");
        throw error;
      });
    });
    expect(await queue.retry(db, id)).toBe(1);
    expect(await statuses(db)).toEqual(["pending", "failed"]);
    await worker.drain();
    expect([did, await statuses(db)]).toEqual([["release"], ["failed", "failed"]]);
  });

  test("is the very error at first, and has its name, message, code, status and cause later", async () => {
    const { t, flow } = await openFlow();
    const cause = new JobsError("TIMED_OUT", "Too slow");
    const error = Object.assign(new TypeError("No \0 card", { cause }), {
      code: 11000,
      status: 402,
    });
    const caught: unknown[][] = [];
    const run = await t.run(flow, async (job) => {
      const thrown: unknown[] = [];
      for (const [n, value] of [error, "text", undefined].entries())
        await job.step(n, () => Promise.reject(value)).catch((it) => thrown.push(it));
      caught.push(thrown);
      await job.sleep("nap", "1h");
    });
    await run.again();
    expect(caught[0][0]).toBe(error);
    expect(caught[1]).toMatchObject([
      {
        name: "TypeError",
        message: "No \uFFFD card",
        code: 11000,
        status: 402,
        cause: { code: "TIMED_OUT" },
      },
      "text",
      undefined,
    ]);
    expect(Object(caught[1][0]).cause).toBeInstanceOf(JobsError);
  });

  test("refuses a replay that tells it by its class, before the other branch starts", async () => {
    const { t, flow } = await openFlow();
    class Declined extends Error {}
    const { did, step } = recorder();
    const run = await t.run(flow, async (job) => {
      const error = await job
        .step("charge", () => Promise.reject(new Declined()))
        .catch((it) => it);
      await step(job, error instanceof Declined ? "release" : "ship");
      await job.sleep("nap", "1h");
    });
    expect(await run.again()).toMatchObject({
      status: "failed",
      error: { code: "INVALID_STEP", message: expect.stringMatching(/"release".*"ship"/) },
    });
    expect(did).toEqual(["release"]);
  });
});

describe("an error that no call has followed", () => {
  test("stays the answer of allSettled through a park, and is tried again once it is thrown", async () => {
    const { t, begin } = await openFlow();
    const { did, step } = recorder({ mail: 1 });
    const answers: string[] = [];
    const { worker, state } = await begin(async (job) => {
      const [mail] = await Promise.allSettled([step(job, "mail"), job.sleep("nap", "1h")]);
      answers.push(mail.status);
      if (mail.status === "rejected") throw mail.reason;
    });
    await t.advance("2h", worker);
    expect([answers, did.length]).toEqual([["rejected", "fulfilled"], 2]);
    expect((await state()).status).toBe("completed");
  });

  test("is tried again after a snooze", async () => {
    const { begin } = await openFlow();
    const { did, step } = recorder({ fetch: 2 });
    const { state } = await begin((job) => step(job, "fetch").catch(() => job.snooze(0)));
    expect([did.length, (await state()).status]).toEqual([3, "completed"]);
  });

  test("is tried again though a pool of promises asked for its next step as it fell", async () => {
    const { t, begin } = await openFlow();
    const { did, step } = recorder({ b: 1 });
    const { worker, state } = await begin((job) => {
      let last = Promise.resolve();
      const inLine = (name: string) => {
        const next = last.then(() => step(job, name));
        last = next.catch(() => {});
        return next;
      };
      return Promise.all(["a", "b", "c"].map(inLine)).then(() => "done");
    });
    await t.advance("1m", worker);
    expect([did, (await state()).result]).toEqual([["a", "b", "b", "c"], "done"]);
  });

  test("lets the other steps finish, and keeps them", async () => {
    const { db, t, flow } = await openFlow();
    const run = await t.run(flow, (job) =>
      Promise.all([
        job.step("slow", () => sleep(50, 1)),
        job.step("bad", () => Promise.reject(new Error("No"))),
      ]),
    );
    expect(run).toMatchObject({ status: "retrying", steps: { slow: 1 } });
    expect((await stepsOf(db)).bad).toMatchObject({
      status: "failed",
      kept: false,
      error: { message: "No" },
    });
  });
});

test.each([
  ["progress", (job) => job.progress("working")],
  ["a select", (_, db) => db.select().from(jobs)],
  ["a slow read", () => sleep(40)],
])(
  "a helper that awaits %s between its steps has won its race in every run",
  async (_, between) => {
    const { db, t, flow, worker, row } = await openFlow();
    const { did, step } = recorder();
    const working = worker().handle(flow, async (job) => {
      const fulfil = async () => {
        for (const name of ["charge", "ship"]) {
          await step(job, name);
          await between(job, db);
        }
        return "thank";
      };
      const deadline = async () => (await job.sleep("deadline", "1h")) ?? "refund";
      await step(job, await Promise.race([fulfil(), deadline()]));
      await job.sleep("review", "1d");
      await job.sleep("reminder", "1d");
    });
    const { id } = await flow.enqueue(db);
    await expect
      .poll(() => working.drain().then(() => stepsOf(db)), { timeout: 30_000 })
      .toHaveProperty("review");
    await t.advance("3d", working);
    expect([did, (await row(id)).status]).toEqual([["charge", "ship", "thank"], "completed"]);
  },
);

test("a value is the same text in every run, and any text can be stored", async () => {
  const { t, flow } = await openFlow();
  const value = { charlotte: [undefined], bob: "a\0b", al: "hi 😀".slice(0, 4), big: 2 ** 60 };
  const seen: string[] = [];
  const run = await t.run(flow, async (job) => {
    seen.push(JSON.stringify(await job.step("owed", () => value)));
    await job.sleep("nap", "1h");
  });
  await run.again();
  expect(seen).toEqual([JSON.stringify(value), JSON.stringify(value)]);
});

test("callMany gives the same results after its children are deleted", async () => {
  const { db, t, begin, double } = await openFlow();
  const { id, worker, state } = await begin(async (job) => {
    const children = await job.callMany("all", double, [1, 2]);
    await job.sleep("nap", "1h");
    return children.map(({ result }) => result);
  });
  await db.delete(jobs).where(eq(jobs.djCaller, id));
  await t.advance("1h", worker);
  expect((await state()).result).toEqual([2, 4]);
});

test("a step inside another is not expected of a replay that skips the outer one", async () => {
  const { db, t, flow } = await openFlow();
  const { did, step } = recorder({ caught: 1 });
  const run = await t.run(flow, async (job) => {
    await step(job, "caught").catch(() => {});
    await job.step("outer", async () => {
      await db.execute(sql`select 1`);
      await step(job, "inner");
    });
    await job.sleep("nap", "1h");
  });
  await t.advance("1h");
  expect([(await run.again()).status, did]).toEqual(["completed", ["caught", "inner"]]);
});

describe("a deploy that changes the steps", () => {
  /** Runs steps side by side, and then these one by one. With `reads`, the log is order-sensitive. */
  const handlerOf = (step, names: string[], reads: boolean) => async (job) => {
    await Promise.all([step(job, "left"), step(job, "right")]);
    for (const name of names) {
      if (reads) await sleep(1);
      await step(job, name);
    }
    await job.sleep("nap", "1h");
    await job.sleep("rest", "1h");
  };

  test("is free for steps side by side, and the job then follows the new order", async () => {
    const { db, t, flow, worker, row } = await openFlow();
    const { did, step } = recorder();
    const deploy = (names, reads) => worker().handle(flow, handlerOf(step, names, reads));
    const { id } = await flow.enqueue(db);
    await deploy(["a", "gone", "b"], false).drain();
    await t.advance("1h", deploy(["b", "added", "a"], false));
    await t.advance("1h", deploy(["b", "added", "a"], true));
    expect([did.slice(2), (await row(id)).status]).toEqual([
      ["a", "gone", "b", "added"],
      "completed",
    ]);
  });

  test("is refused by a job that is bound, until the version is raised, and then once", async () => {
    const { db, t, worker, row, flow, queueAt } = await openFlow();
    const { did, step } = recorder();
    const { id } = await flow.enqueue(db);
    await worker()
      .handle(flow, handlerOf(step, ["old"], true))
      .drain();
    await t.advance("1h", worker().handle(flow, handlerOf(step, ["new"], true)));
    expect((await allAttempts(db))[0].error).toMatchObject({
      code: "INVALID_STEP",
      message: expect.stringMatching(/"old".*"new".*version/),
    });
    expect([did.slice(2), (await row(id)).status]).toEqual([["old"], "failed"]);

    const second = queueAt(2);
    await second.queue.retry(db, id);
    await second.t.advance("1h", second.handle(handlerOf(step, ["new"], true)));
    expect([did.slice(2), (await row(id)).status]).toEqual([["old", "new"], "pending"]);
    await second.t.advance("1h", second.handle(handlerOf(step, ["newer"], true)));
    expect([did.slice(2), (await row(id)).status]).toEqual([["old", "new"], "failed"]);
  });
});
