import { PermanentError } from "drizzle-jobs";
import { describe, expect, test } from "vitest";
import { orders } from "../../../../examples/shop/schema.js";
import { aborted, eventually } from "../../../support/events.js";
import { allAttempts, placeOrder, statuses, stepsOf } from "../../../support/queue-checks.js";
import { postgresTest } from "../../../support/shop.js";
import { openFlow } from "../support.js";

const never = () => new Promise(() => {});

describe("a step with attempts of its own", () => {
  test("parks between them, spends none of the job's, and a catch sees only the last error", async () => {
    const { db, t, begin, logs } = await openFlow();
    const [attempts, waits] = [[], []];
    const { worker, state } = await begin((job) => {
      const backoff = (failures, error) => waits.push(error.message) && `${failures}h`;
      const work = ({ attempt }) => Promise.reject(new Error(`No ${attempts.push(attempt)}`));
      return job.step("plan", work, { maxAttempts: 3, backoff }).catch(({ message }) => message);
    });
    await t.advance("59m", worker);
    expect([attempts, (await state()).djParked]).toEqual([[1], { retrying: true }]);
    await t.advance("3h", worker);
    expect([attempts, waits]).toEqual([
      [1, 2, 3],
      ["No 1", "No 2"],
    ]);
    expect(await state()).toMatchObject({ result: "No 3", attempt: 1 });
    expect([await allAttempts(db), logs]).toEqual([
      [],
      Array(2).fill(expect.stringContaining('"plan"')),
    ]);
  });

  test("fails the job for good with its last error, and a retry of the job gives it fresh ones", async () => {
    const { db, queue, t, begin } = await openFlow();
    const attempts: number[] = [];
    const work = ({ attempt }) =>
      attempts.push(attempt) < 4 ? Promise.reject(new Error("No")) : "yes";
    const { id, worker, state } = await begin((job) => job.step("plan", work, { maxAttempts: 2 }));
    await t.advance("1h", worker);
    expect(await allAttempts(db)).toMatchObject([{ error: { message: "No", step: "plan" } }]);
    await queue.retry(db, id);
    await t.advance("1h", worker);
    expect([attempts, (await state()).result]).toEqual([[1, 2, 1, 2], "yes"]);
    expect((await stepsOf(db)).plan).toMatchObject({ status: "completed", error: null });
  });

  test("fails the job for good if a replay gives its last error", async () => {
    const { db, t, begin } = await openFlow();
    const attempts: number[] = [];
    const work = ({ attempt }) => Promise.reject(new Error(`No ${attempts.push(attempt)}`));
    const { worker } = await begin(async (job) => {
      const [plan] = await Promise.allSettled([
        job.step("plan", work, { maxAttempts: 2 }),
        job.sleep("nap", "1h"),
      ]);
      if (plan.status === "rejected") throw plan.reason;
    });
    await t.advance("2h", worker);
    expect([attempts, await statuses(db)]).toEqual([[1, 2], ["failed"]]);
  });

  test("stops at a PermanentError", async () => {
    const { db, begin } = await openFlow();
    let runs = 0;
    await begin((job) =>
      job.step("plan", () => Promise.reject(new PermanentError(`${++runs}`)), { maxAttempts: 5 }),
    );
    expect([runs, await statuses(db)]).toEqual([1, ["failed"]]);
  });

  test("is tried again while another step keeps the job running", async () => {
    const { begin } = await openFlow();
    const { state } = await begin((job) => {
      const flaky = job.step(
        "flaky",
        ({ attempt }) => (attempt < 3 ? Promise.reject(new Error("No")) : attempt),
        { backoff: 5 },
      );
      return Promise.all([flaky, job.step("waiting", () => flaky)]);
    });
    expect((await state()).result).toEqual([3, 3]);
  });

  test("starts no further one once it has lost a race", async () => {
    const { t, begin } = await openFlow();
    let runs = 0;
    const { worker, state } = await begin(async (job) => {
      const { winner } = await job.race("first", {
        flaky: (job) =>
          job.step("flaky", () => Promise.reject(new Error(`${++runs}`)), { backoff: "1h" }),
        late: (job) => job.sleep("limit", "90m"),
      });
      await job.sleep("nap", "1d");
      return winner;
    });
    await t.advance("2d", worker);
    expect([runs, (await state()).result]).toEqual([2, "late"]);
  });
});

describe("a step's timeout", () => {
  test("fires its signal and not the job's, and ends an attempt that ignores it", async () => {
    const { begin } = await openFlow();
    const reasons: unknown[] = [];
    const { state } = await begin(async (job) => {
      const work = ({ signal, attempt }) =>
        attempt > 1 ||
        aborted(signal)
          .then((reason) => reasons.push(reason))
          .then(never);
      return [
        await job.step("slow", work, { timeout: 50, maxAttempts: 2, backoff: 0 }),
        job.signal.aborted,
      ];
    });
    expect([(await state()).result, reasons]).toMatchObject([
      [true, false],
      [{ code: "TIMED_OUT" }],
    ]);
  });

  postgresTest(
    "rolls back its transaction, and by itself leaves the retry to the job",
    async () => {
      const { db, begin } = await openFlow();
      await begin((job) =>
        job.step("slow", (tx) => placeOrder(tx).then(never), { transaction: true, timeout: 200 }),
      );
      expect([await statuses(db), await db.$count(orders)]).toEqual([["pending"], 0]);
      expect(await allAttempts(db)).toMatchObject([
        { outcome: "threw", error: { code: "TIMED_OUT", step: "slow" } },
      ]);
    },
  );
});

test("the job's timeout names the step that was running", async () => {
  const { db, begin } = await openFlow();
  await begin((job) => job.step("hung", never), { timeout: 300 });
  expect(await allAttempts(db)).toMatchObject([{ outcome: "timed_out", error: { step: "hung" } }]);
});

test.each([[{ maxAttempts: 0 }], [{ backoff: "soon" }], [{ timeout: "30" }]])(
  "%o is refused before the step runs",
  async (options) => {
    const { db, begin } = await openFlow();
    await begin((job) => job.step("a", expect.unreachable, options));
    expect(await statuses(db)).toEqual(["failed"]);
    expect((await allAttempts(db))[0].error.message).toContain(`job.step: ${Object.keys(options)}`);
  },
);

postgresTest(
  "a step with attempts of its own cannot park inside the app's transaction",
  async () => {
    const { db, begin } = await openFlow();
    let ended = false;
    const failing = () => Promise.reject(new Error("No"));
    const { state } = await begin((job) =>
      db
        .transaction(async () => await job.step("a", failing, { maxAttempts: 2 }))
        .finally(() => (ended = true)),
    );
    expect((await state()).status).toBe("failed");
    expect((await allAttempts(db))[0].error.message).toMatch(
      /own cannot wait inside db\.transaction/,
    );
    await eventually(() => expect(ended).toBe(true));
  },
);

test("an error that stands in for a step is its last one, as it would be on a worker", async () => {
  const { t, flow } = await openFlow();
  const statusWith = async (options) => {
    const handler = (job) => job.step("a", () => 1, options);
    return (await t.run(flow, handler, null, { steps: { a: new Error("No") } })).status;
  };
  expect([await statusWith({ maxAttempts: 3 }), await statusWith({})]).toEqual([
    "failed",
    "retrying",
  ]);
});
