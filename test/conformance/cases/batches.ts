import { expect, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((setup, open) => {
  test("batches form by key, and only the jobs at fault fail", async () => {
    const { db, queue, worker, schema, rows } = await open({ max: 1 });
    const job = queue.define<number>("batched", { maxAttempts: 1 });
    await job.enqueueMany(db, [1, 2, 3, 4, 5, 6]);

    const seen = [];
    const handler = ({ jobs, complete }) => {
      seen.push(jobs.map(({ payload }) => payload));
      const work = async (tx) => {
        for (const { payload: id, fail } of jobs) {
          if (id === 4) throw new Error("Anyone's");
          if (id === 3) fail(new Error("Mine"));
          else if (tx) await tx.insert(schema.orders).values({ id });
        }
      };
      return setup.transactions ? complete(work) : work(undefined);
    };
    await worker()
      .handleBatch(job, handler, { by: (n) => n % 2, concurrency: 1 })
      .drain();

    expect(seen).toEqual([[1, 3, 5], [2, 4, 6], [2], [4], [6]]);
    const done = (await rows()).filter(({ status }) => status === "completed");
    expect(done.map(({ payload }) => payload)).toEqual([1, 2, 5, 6]);
    const written = (await rows(schema.orders)).map(({ id }) => id);
    expect(written).toEqual(setup.transactions ? [1, 2, 5, 6] : []);
    const errors = (await rows(schema.jobAttempts)).map(({ error }) => error.message);
    expect(errors).toEqual(["Mine", "Anyone's"]);
  });
}) satisfies Cases;
