import { setTimeout as sleep } from "node:timers/promises";
import { eq } from "drizzle-orm";
import { describe, expect, test } from "vitest";
import { z } from "zod";
import { jobSteps, orders } from "../../../../examples/shop/schema.js";
import { aborted, eventually, gate } from "../../../support/events.js";
import { allFinished } from "../../../support/jobs.js";
import {
  allAttempts,
  inboxOf,
  placeOrder,
  range,
  statuses,
  stepsOf,
} from "../../../support/queue-checks.js";
import { onJobUpdate, rows, untilCount } from "../../../support/rows.js";
import { openShop, postgresTest } from "../../../support/shop.js";
import { openFlow } from "../support.js";

const never = () => new Promise(() => {});

describe("job.race", () => {
  test("gives the winner, and a loser in a helper takes no message", async () => {
    const { db, t, begin, note } = await openFlow();
    const { id, worker, state } = await begin(async (job) => {
      for (const n of range(3)) {
        const { winner, value } = await job.race(`round ${n}`, {
          approved: async (job) => (await job.receive(`approval ${n}`, note)).data,
          late: (job) => job.sleep(`day ${n}`, "1d"),
        });
        if (winner === "approved") return [n, value];
        await job.sleep(`night ${n}`, "1d");
      }
    });
    await t.advance("25h", worker);
    await note.send(db, id, "Ada");
    await worker.drain();
    expect(await inboxOf(db, id)).toHaveLength(1);
    await t.advance("1d", worker);
    expect((await state()).result).toEqual([1, "Ada"]);
    expect(await stepsOf(db)).toMatchObject({
      "round 0": { kind: "race", value: { winner: "late" } },
      "approval 0": { status: "cancelled" },
      "day 1": { status: "cancelled" },
    });
  });

  test("keeps a winner that no step decided, and what the branches changed", async () => {
    const { db, t, flow, note } = await openFlow();
    const seen: unknown[] = [];
    const collected = gate();
    const run = await t.run(flow, async (job) => {
      await job.step("send", () => note.send(db, job.id, "one"));
      const got: string[] = [];
      const { winner } = await job.race("first", {
        async collect(job) {
          got.push((await job.receive("one", note)).data);
          collected.open();
          if (seen.length === 0) await never();
        },
        timer: () => (seen.length === 0 ? collected.opened.then(() => sleep(5)) : never()),
      });
      seen.push([winner, got]);
      await job.sleep("nap", "1h");
    });
    await run.again();
    expect(seen).toEqual(Array(2).fill(["timer", ["one"]]));
  });

  test("aborts a loser, which starts nothing more and does not keep the job from parking", async () => {
    const { t, flow } = await openFlow();
    const started = gate();
    const seen: unknown[] = [];
    const run = await t.run(flow, async (job) => {
      await job.race("quote", {
        async slow(job) {
          void job.step("hung", () => started.open() ?? never());
          seen.push(await aborted(job.signal));
          await job.step("next", () => seen.push("next"));
        },
        quick: () => started.opened,
      });
      await job.sleep("nap", "1h");
      return job.signal.aborted;
    });
    expect([run.status, seen]).toMatchObject(["parked", [{ code: "CANCELLED" }]]);
    await t.advance("1h");
    expect((await run.again()).result).toBe(false);
    expect(seen).not.toContain("next");
  });

  postgresTest("rolls back a loser's transaction", async () => {
    const { db, t, flow } = await openFlow();
    const [written, lost] = [gate(), gate()];
    const write = async (tx) => {
      await placeOrder(tx);
      written.open();
      await lost.opened;
    };
    const run = await t.run(flow, async (job) => {
      await job.race("first", {
        slow: (job) => job.step("write", write, { transaction: true }),
        quick: () => written.opened,
      });
      lost.open();
    });
    expect([run.status, await db.$count(orders)]).toEqual(["completed", 0]);
  });

  test("cancels the losers' children, and a retry of the job leaves them so", async () => {
    const { db, queue, t, begin } = await openFlow();
    const slow = queue.define("slow");
    const { id, worker } = await begin(async (job) => {
      await job.race("first", {
        nested: (job) =>
          job.race("inner", { many: (job) => job.callMany("children", slow, [1, 2]) }),
        late: (job) => job.sleep("deadline", "1h"),
      });
      await job.sleep("nap", "1d");
    });
    await t.advance("1h", worker);
    expect(await statuses(db)).toEqual(["pending", "cancelled", "cancelled"]);
    await queue.cancel(db, id);
    await queue.retry(db, id);
    expect(await statuses(db)).toEqual(["pending", "cancelled", "cancelled"]);
  });

  test("throws the first branch's error, and the job's retry runs the race again", async () => {
    const { db, t, begin, queue } = await openFlow();
    const slow = queue.define("slow", { result: z.string() });
    const { worker, state } = await begin((job) =>
      job.race("first", {
        child: (job) => job.call("child", slow),
        async flaky(job) {
          await job.sleep("soon", "1m");
          await job.step("flaky", () => (job.attempt === 1 ? Promise.reject(new Error("No")) : 1));
          await job.sleep("later", "1d");
        },
      }),
    );
    await t.advance("2m", worker);
    expect(await allAttempts(db)).toMatchObject([{ error: { message: "No" } }]);
    await worker.handle(slow, () => "done").drain();
    expect((await state()).result).toEqual({ winner: "child", value: "done" });
  });

  test.each([[{}], [[() => 1]], [{ a: Promise.resolve() }]])(
    "refuses %o at once",
    async (branches) => {
      const { db, begin } = await openFlow();
      await begin((job) => job.race("first", branches));
      expect(await statuses(db)).toEqual(["failed"]);
      expect((await allAttempts(db))[0].error.message).toMatch(/^job\.race: the/);
    },
  );
});

describe("a receive inside a helper", () => {
  const approval = async (job, name, note) => (await job.receive(name, note)).data;

  test("that lost a native race and took the message fails the next, and names job.race", async () => {
    const { db, t, begin, note } = await openFlow();
    const { id, worker } = await begin(async (job) => {
      await Promise.race([approval(job, "first", note), job.sleep("day", "1d")]);
      await job.sleep("night", "1d");
      return approval(job, "second", note);
    });
    await t.advance("25h", worker);
    await note.send(db, id, "Ada");
    await t.advance("1d", worker);
    expect(await allAttempts(db)).toMatchObject([
      {
        error: {
          code: "INVALID_STEP",
          message: expect.stringMatching(/"first".*"second".*job\.race/),
        },
      },
    ]);
  });

  test("that lost leaves the message to a later one that is open too", async () => {
    const { db, t, begin, note } = await openFlow();
    const { id, worker, state } = await begin(async (job) => {
      await Promise.race([approval(job, "first", note), job.sleep("day", "1d")]);
      return approval(job, "second", note);
    });
    await t.advance("25h", worker);
    await note.send(db, id, "Ada");
    await worker.drain();
    expect((await state()).result).toBe("Ada");
  });

  test.each(["all", "allSettled"])("in Promise.%s is no loser", async (method) => {
    const { db, t, begin, note } = await openFlow();
    const { id, worker, state } = await begin(async (job) => {
      const other = async () => {
        for (const n of range(2)) await job.sleep(n, "1d");
      };
      await Promise[method]([approval(job, "first", note), job.receive("second", note), other()]);
      return approval(job, "third", note);
    });
    await t.advance("25h", worker);
    for (const text of ["a", "b", "c"]) await note.send(db, id, text);
    await t.advance("1d", worker);
    expect((await state()).result).toBe("c");
  });

  test("that listens in the background can go on listening", async () => {
    const { db, t, begin, note } = await openFlow();
    const { id, worker, state } = await begin(async (job) => {
      const heard: string[] = [];
      void (async () => {
        for (let n = 0; ; n++) heard.push(await approval(job, `command ${n}`, note));
      })();
      for (const n of range(3)) await job.sleep(n, "1d");
      return heard;
    });
    for (const text of ["a", "b"]) {
      await t.advance("25h", worker);
      await note.send(db, id, text);
    }
    await t.advance("1d", worker);
    expect((await state()).result).toEqual(["a", "b"]);
  });
});

test("receives in one Promise.all get their messages in order", async () => {
  const { db, flow, worker, note, row } = await openFlow();
  const added = await flow.enqueueMany(db, range(20));
  for (const { id } of added) for (const n of range(5)) await note.send(db, id, `${n}`);
  await worker()
    .handle(flow, async (job) =>
      (await Promise.all(range(5).map((n) => job.receive(n, note))))
        .map(({ data }) => data)
        .join(""),
    )
    .drain();
  for (const { id } of added) expect((await row(id)).result).toBe("01234");
});

postgresTest(
  "a cut connection does not save a loser's child from a handler that returns at once",
  async () => {
    const { db, queue, worker } = await openShop();
    // The first cancel ends its own connection. A sequence is not rolled back with it.
    await db.execute("create sequence cancels");
    await onJobUpdate(
      db,
      "new.status = 'cancelled'",
      "if nextval('cancels') = 1 then perform pg_terminate_backend(pg_backend_pid()); end if",
    );
    const [flow, child] = [queue.define("flow"), queue.define("child")];
    await flow.enqueue(db);
    await worker()
      .handle(flow, async (job) => {
        await job.race("first", {
          loser: (job) => job.call("child", child, null),
          winner: (job) => job.sleep("nap", 50),
        });
      })
      .start();
    await untilCount(db, "status = 'completed'", 1);
    expect(await statuses(db)).toEqual(["completed", "cancelled"]);
  },
);

test.for([
  ["won", "handler", () => 1],
  ["failed", "handler", () => Promise.reject(new Error("No"))],
  ["won", "middleware", () => 1],
] as const)(
  "after a race has %s, the %s's job.complete waits until the losers' children are cancelled",
  async ([, place, end]) => {
    const { db, flow, double, worker, row } = await openFlow();
    const complete = (job) =>
      job.complete(
        async (tx) => (await rows(tx, "select status from jobs where id = 2"))[0].status,
      );
    const working = worker();
    if (place === "middleware")
      working.use(
        async (job, next) => void ((await next()) === "completed" && (await complete(job))),
      );
    working.handle(flow, async (job) => {
      const quick = () => hasChild.then(end);
      const hasChild = job.step("child", () =>
        eventually(async () => void expect(await row(2)).toBeDefined()),
      );
      await job.race("race", { slow: (job) => job.call("call", double, 1), quick }).catch(() => {});
      if (place === "handler") await complete(job);
    });
    const { id } = await flow.enqueue(db);
    await working.drain();
    expect(await row(id)).toMatchObject({ status: "completed", result: "cancelled" });
  },
);

test.for(["returns", "calls job.complete"])(
  "no loser stays open if the handler then %s",
  async (how) => {
    const { db, note, begin } = await openFlow();
    await begin(async (job) => {
      await job.race("first", {
        quick: (job) => job.step("quick", () => {}),
        slow: (job) => job.receive("slow", note),
      });
      if (how !== "returns") await job.complete(() => {});
    });
    await allFinished(db);
    const slow = await db.select().from(jobSteps).where(eq(jobSteps.name, "slow"));
    expect(slow).toMatchObject([{ status: "cancelled" }]);
  },
);

test("a loser whose transaction has committed unseen is completed, but no replay sees that", async () => {
  const { db, t, begin } = await openFlow();
  const sawSlow: boolean[] = [];
  const { worker } = await begin(async (job) => {
    // This is what the loser's transaction leaves, if its branch loses before the COMMIT is answered.
    const commit = `update job_steps set status = 'completed', value = '1', outcome_order = 4 where name = 'slow'`;
    let saw = false;
    await job.race("first", {
      slow: (job) => job.step("slow", () => aborted(job.signal)).then(() => (saw = true)),
      quick: (job) => job.step("quick", async () => void (await db.execute(commit))),
    });
    sawSlow.push(saw);
    await job.sleep("replay", "1h");
  });
  await t.advance("2h", worker);

  await allFinished(db);
  expect(sawSlow).toEqual([false, false]);
  const slow = await db.select().from(jobSteps).where(eq(jobSteps.name, "slow"));
  expect(slow).toMatchObject([{ status: "completed", value: 1, outcomeOrder: null }]);
});
