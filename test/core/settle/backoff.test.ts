import { describe, expect, test } from "vitest";
import { openPaced } from "../../support/clocked-shop.js";
import { aborted } from "../../support/events.js";
import { allAttempts } from "../../support/queue-checks.js";

describe("backoff", () => {
  test("gets the very value that was thrown, wherever the job failed", async () => {
    const { db, queue, worker, t } = await openPaced();
    const seen = [];
    const backoff = (failures: number, error: unknown) => seen.push([failures, error]) && 60_000;
    const job = queue.define("job", { backoff });
    const errors = [new Error("handler"), "batch", { status: 429 }];

    await job.enqueue(db, 1, { timeout: 100 });
    await worker()
      .handle(job, () => Promise.reject(errors[0]))
      .drain();
    await t.advance("1m");
    await worker()
      .handleBatch(job, ({ jobs }) => void jobs[0].fail(errors[1]))
      .drain();
    await t.advance("1m");
    await queue.fail(db, (await job.claim(db))[0], errors[2]);
    await t.advance("1m");
    await worker()
      .handle(job, ({ signal }) => aborted(signal))
      .drain();

    expect(seen.map(([failures]) => failures)).toEqual([1, 2, 3, 4]);
    for (const [place, error] of errors.entries()) expect(seen[place][1]).toBe(error);
    expect(seen[3][1]).toMatchObject({ code: "TIMED_OUT" });
  });

  test("can wait as long as the error says, and one that trips over it costs no retry", async () => {
    const { db, queue, t } = await openPaced();
    const job = queue.define("job", {
      backoff: (_, error) => (error as { headers: { retryAfter: number } }).headers.retryAfter,
    });
    const told = await t.run(job, () => Promise.reject({ headers: { retryAfter: 90_000 } }));
    expect(told).toMatchObject({ status: "retrying", runsAgainIn: 90_000 });
    expect((await t.run(job, () => Promise.reject(new Error("Plain")))).status).toBe("retrying");
    expect((await allAttempts(db))[1].error.message).toContain("The default backoff was used");
  });
});
