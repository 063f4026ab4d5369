import { PermanentError } from "drizzle-jobs";
import { createAdmin } from "drizzle-jobs/admin";
import { eq, sql } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { jobSteps, jobs } from "../../../examples/shop/schema.js";
import { gate } from "../../support/events.js";
import { allJobs, errorOf, refusalOf, statuses, stepsOf } from "../../support/queue-checks.js";
import { postgresTest } from "../../support/shop.js";
import { begin, someoneWaitsForLock } from "../../support/transactions.js";
import { openFlow } from "./support.js";

/** Runs `body` as a job that then fails. Once `again` is called, it completes with what `body` gives. */
async function failedFlow(body) {
  const shop = await openFlow();
  const ran: string[] = [];
  let round = 1;
  const { id, worker, state } = await shop.begin(async (job) => {
    const step = (name: string, work = () => undefined, on = job) =>
      on.step(name, async () => {
        ran.push(name);
        await work();
        return `${name}${round}`;
      });
    const value = await body({ ...shop, job, step, round });
    if (round === 1) throw new PermanentError("Wrong");
    return value;
  });
  async function again(from: string) {
    ran.length = 0;
    round++;
    expect(await shop.queue.retry(shop.db, id, { from })).toBe(1);
    await worker.drain();
    return state();
  }
  const names = async () => Object.keys(await stepsOf(shop.db, id)).sort();
  return { ...shop, id, worker, state, ran, again, names };
}

const abc = async ({ step }) => [await step("a"), await step("b"), await step("c")];
const boom = () => Promise.reject(new Error("Boom"));

test("that step and those after it run again, and the earlier ones do not", async () => {
  const { again, ran } = await failedFlow(abc);
  expect(await again("b")).toMatchObject({ status: "completed", result: ["a1", "b2", "c2"] });
  expect(ran).toEqual(["b", "c"]);
});

test("it may be the step whose error failed the job", async () => {
  const { again } = await failedFlow(async ({ step, round }) => [
    await step("a"),
    await step("b", () => round === 1 && Promise.reject(new PermanentError("No"))),
  ]);
  expect((await again("b")).result).toEqual(["a1", "b2"]);
});

test("it rolls back with its transaction, which an unknown step leaves usable", async () => {
  const { db, queue, id, names } = await failedFlow(abc);
  const undone = db.transaction(async (tx) => {
    const error = await errorOf(() => queue.retry(tx, id, { from: "d" }));
    expect(error).toMatchObject({
      code: "INVALID_OPTION",
      message: expect.stringContaining('"d"'),
    });
    expect(await queue.retry(tx, id, { from: "a" })).toBe(1);
    throw new Error("Undone");
  });
  await expect(undone).rejects.toThrow("Undone");
  expect(await statuses(db)).toEqual(["failed"]);
  expect(await names()).toEqual(["a", "b", "c"]);
});

test("a job that lacks the step, or cannot be retried, is left alone", async () => {
  const { db, queue, flow, worker } = await failedFlow(async ({ job, step }) => {
    for (const name of job.payload ?? ["a", "b"]) await step(name);
  });
  await flow.enqueue(db, ["a"]);
  await flow.enqueue(db, ["a", "b"], { uniqueKey: "taken" });
  await worker.drain();
  await flow.enqueue(db, [], { uniqueKey: "taken" });

  expect(await queue.retry(db, eq(jobs.name, "flow"), { from: "b" })).toBe(1);
  expect(await statuses(db)).toEqual(["pending", "failed", "failed", "pending"]);
  expect(Object.keys(await stepsOf(db, 3)).sort()).toEqual(["a", "b"]);
  expect(await queue.retry(db, 1, { from: "a" })).toBe(0);
  expect(Object.keys(await stepsOf(db, 1))).toEqual(["a"]);
});

test.for([{ from: "" }, { from: null }, { form: "a" }, "a"])("%j is refused", async (options) => {
  const { queue } = await openFlow();
  const error = await refusalOf((db) => queue.retry(db, 1, options as never));
  expect(error.code).toBe("INVALID_OPTION");
});

test("a forgotten receive waits for a new message, and a sleep begins anew", async () => {
  const { db, t, note, id, worker, state, again } = await failedFlow(async ({ job, note }) => {
    const got = [await job.receive("first", note), await job.receive("second", note)];
    await job.sleep("nap", "1h");
    return got.map(({ data }) => data);
  });
  for (const data of ["one", "two"]) await note.send(db, id, data);
  await worker.drain();
  await t.advance("1h");
  await worker.drain();
  expect(await again("second")).toMatchObject({ djParked: { messages: ["note"] } });
  await note.send(db, id, "three");
  await worker.drain();
  expect((await state()).status).toBe("pending");
  await t.advance("1h");
  await worker.drain();
  expect((await state()).result).toEqual(["one", "three"]);
});

describe("a bound job", () => {
  const saga = async ({ step, round }) => {
    const charge = () => step("charge", () => round === 1 && boom());
    const charged = await charge()
      .catch(charge)
      .catch(({ message }) => message);
    return [charged, await step("then"), await step("last")];
  };

  test("keeps an error that came before the step", async () => {
    const { again, ran } = await failedFlow(saga);
    expect((await again("then")).result).toEqual(["Boom", "then2", "last2"]);
    expect(ran).toEqual(["then", "last"]);
  });

  test("forgets every try of the step, kept or not", async () => {
    const { again, ran } = await failedFlow(saga);
    expect((await again("charge")).result).toEqual(["charge2", "then2", "last2"]);
    expect(ran).toEqual(["charge", "then", "last"]);
  });

  test("with branches that read between their steps replays up to the step", async () => {
    const [a2Began, b2Ended] = [gate(), gate()];
    const { db, id, again, ran } = await failedFlow(async ({ db, step }) => {
      const read = () => db.execute(sql`select 1`);
      const a = async () => {
        const first = await step("a1");
        await read();
        const second = step("a2", () => {
          a2Began.open();
          return b2Ended.opened;
        });
        return [first, await second, await read().then(() => step("a3"))];
      };
      const b = async () => {
        const first = await step("b1", () => a2Began.opened);
        await read();
        return [first, await step("b2").finally(b2Ended.open)];
      };
      return (await Promise.all([a(), b()])).flat();
    });
    expect((await stepsOf(db, id)).a2.details.gap).toBeDefined();
    // The step a2 was called before b2, though it ended after it.
    expect((await again("b2")).result).toEqual(["a11", "a21", "a32", "b11", "b22"]);
    expect(ran.sort()).toEqual(["a3", "b2"]);
  });
});

describe("a race", () => {
  async function approval() {
    const flow = await failedFlow(async ({ job, note, double, step }) => {
      const { winner } = await job.race("approval", {
        worked: (job) => job.call("work", double, 2, { delay: "1d" }),
        asked: async (job) => {
          await step("ask", undefined, job);
          return job.receive("answer", note);
        },
      });
      return [winner, await step("act")];
    });
    await flow.note.send(flow.db, flow.id, "yes");
    await flow.worker.drain();
    expect(await statuses(flow.db)).toEqual(["failed", "cancelled"]);
    return flow;
  }

  test("that ended before the step keeps its winner", async () => {
    const { db, again } = await approval();
    expect((await again("act")).result).toEqual(["asked", "act2"]);
    expect(await statuses(db)).toEqual(["completed", "cancelled"]);
  });

  test("that ended after it is decided again, and its losers start afresh", async () => {
    const { db, t, worker, state, again, ran } = await approval();
    expect((await again("answer")).status).toBe("pending");
    await t.advance("1d");
    await worker.drain();
    expect((await state()).result).toEqual(["worked", "act2"]);
    expect(ran).toEqual(["act"]);
    expect(await statuses(db)).toEqual(["completed", "cancelled", "completed"]);
  });
});

describe("nested steps", () => {
  const nesting = async ({ job, step }) => [
    await job.step("one", async () => [await step("a")]),
    await job.step("two", async () => [await step("b"), await step("c")]),
  ];

  test.for([
    ["two", ["b", "c"], [["a1"], ["b2", "c2"]]],
    ["c", ["c"], [["a1"], ["b1", "c2"]]],
  ])("run again from %s", async ([from, steps, result]) => {
    const { again, ran } = await failedFlow(nesting);
    expect((await again(from as string)).result).toEqual(result);
    expect(ran).toEqual(steps);
  });

  test("run again through each step around them, and beside none that had ended", async () => {
    const { again, ran } = await failedFlow(({ job, step }) =>
      job.step("outer", async () => [
        await job.step("before", async () => [await step("a")]),
        await job.step("middle", async () => [await step("b"), await step("c")]),
      ]),
    );
    expect((await again("c")).result).toEqual([["a1"], ["b1", "c2"]]);
    expect(ran).toEqual(["c"]);
  });
});

describe("children", () => {
  /** Job 2 is the child of `early`, and 3 and 4 those of `late`. All are cancelled with their caller. */
  async function family() {
    const flow = await failedFlow(({ job, double, round }) => {
      const options = round === 1 ? { delay: "1h" } : {};
      return Promise.all([
        job.call("early", double, 1, options),
        job
          .step("between", () => {})
          .then(async () => {
            const children = await job.callMany("late", double, [10 * round, 20 * round], options);
            return children.map(({ result }) => result);
          }),
      ]);
    });
    await flow.queue.cancel(flow.db, flow.id);
    return flow;
  }

  test("of a forgotten call are detached, and those of an earlier one are retried", async () => {
    const { db, again } = await family();
    expect((await again("late")).result).toEqual([2, [40, 80]]);
    const children = (await allJobs(db)).slice(1);
    expect(children.map((job) => [job.status, job.djCaller, job.djCall, job.toReview])).toEqual([
      ["completed", 1, "early", null],
      ["cancelled", null, null, null],
      ["cancelled", null, null, null],
      ["completed", 1, "late", null],
      ["completed", 1, "late", null],
    ]);
  });

  test("that are unfinished go on, and do not hold up the new call", async () => {
    const { db, queue, again } = await family();
    await db
      .update(jobs)
      .set({ status: "pending", finishedAt: null, toReview: null })
      .where(eq(jobs.id, 3));
    await queue.retry(db, 2);
    expect((await again("late")).result).toEqual([2, [40, 80]]);
    expect((await allJobs(db))[2]).toMatchObject({ status: "pending", djCaller: null });
  });

  test("of a call that failed the job are replaced", async () => {
    const { db, again } = await failedFlow(({ job, double, round }) =>
      job.call("call", double, round === 1 ? -1 : 1),
    );
    expect((await again("call")).result).toBe(2);
    expect(await statuses(db)).toEqual(["completed", "failed", "completed"]);
  });

  test("that match too go with their caller", async () => {
    const { db, queue } = await failedFlow(async ({ job, flow, step }) => {
      await step("a");
      if (job.payload === null) await job.call("call", flow, "child");
    });
    expect(await queue.retry(db, sql`true`, { from: "a" })).toBe(1);
    expect(await allJobs(db)).toMatchObject([
      { status: "pending" },
      { status: "failed", djCaller: null },
    ]);
  });

  test("are counted rightly by the admin API", async () => {
    const { db, queue, flow } = await family();
    const admin = createAdmin(queue, db);
    await queue.cancel(db, (await flow.enqueue(db)).id);
    const which = { name: "flow" };
    expect(await admin.plan("retry", which)).toMatchObject({ count: 2, children: 3 });
    const plan = await admin.plan("retry", which, { from: "late" });
    expect(plan).toMatchObject({ count: 1, children: 1, left: { noStep: 1 } });

    for (const refused of [
      () => admin.plan("retry", which, { from: "lat" }),
      () => admin.retry(which, { from: "lat" }),
      () => admin.plan("cancel" as "retry", which, { from: "late" }),
      () => admin.cancel(which, { from: "late" } as object),
    ]) {
      expect((await errorOf(refused)).code).toBe("INVALID_OPTION");
    }
    expect(await admin.retry(which, { from: "late" })).toBe(1);
    expect(await statuses(db)).toEqual([
      "pending",
      "pending",
      "cancelled",
      "cancelled",
      "cancelled",
    ]);
    expect(await plan.run()).toBe(0);
  });
});

postgresTest("a step whose row changes while the retry runs is forgotten too", async () => {
  const { db, url, queue, id, names } = await failedFlow(abc);
  const { tx, commit } = await begin(url);
  await tx.update(jobSteps).set({ watchedChildId: null });
  const retrying = queue.retry(db, id, { from: "b" });
  await someoneWaitsForLock(db);
  await commit();
  expect(await retrying).toBe(1);
  expect(await names()).toEqual(["a"]);
});

postgresTest("a retry that loses to another forgets nothing", async () => {
  const { db, url, queue, id, names } = await failedFlow(abc);
  const { tx, commit } = await begin(url);
  await queue.retry(tx, id, { from: "c" });
  const second = queue.retry(db, id, { from: "a" });
  await someoneWaitsForLock(db);
  await commit();
  expect(await second).toBe(0);
  expect(await names()).toEqual(["a", "b"]);
});
