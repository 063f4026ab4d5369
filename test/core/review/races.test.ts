// A review takes several statements, and other workers' writes can come between them.
import { eq } from "drizzle-orm";
import { expect, test } from "vitest";
import { jobs } from "../../../examples/shop/schema.js";
import { registryOf } from "../../../src/core/define/registry.js";
import { ReviewBacklog, reviewAll } from "../../../src/core/review/backlog.js";
import { statuses } from "../../support/queue-checks.js";
import { openShop } from "../../support/shop.js";

async function openReviews() {
  const { db, queue } = await openShop();
  const { tables } = registryOf("test", queue).settings;
  return {
    db,
    queue,
    job: queue.define("job"),
    reviewAll: async () => expect(await reviewAll(db, tables)).toEqual([]),
    /** Reviews one job, and runs `between` after that many of the review's statements. */
    async review(id: number, statements: number, between: () => Promise<unknown>) {
      const backlog = new ReviewBacklog(tables, () => {});
      let sent = 0;
      const query = async (work) => {
        const answer = await work(db);
        if (++sent === statements) await between();
        return answer;
      };
      backlog.add([id]);
      while (!backlog.done) expect((await backlog.round(query)).errors).toEqual([]);
    },
  };
}

test.for([1, 2])(
  "a child runs if its parent completes after statement %i of its review",
  async (statements) => {
    const { db, queue, job, review, reviewAll } = await openReviews();
    await job.enqueue(db);
    const [parent] = await job.claim(db);
    await job.enqueue(db, null, { dependsOn: [1] });
    await review(2, statements, async () => {
      await queue.complete(db, parent);
      await review(1, 0, async () => {});
    });
    await reviewAll();
    expect(await statuses(db)).toEqual(["completed", "pending"]);
  },
);

test("a child that a review cancels tells its own children, although another review had cleared its mark", async () => {
  const { db, queue, job, review, reviewAll } = await openReviews();
  await job.enqueue(db);
  await job.enqueue(db, null, { dependsOn: [1], onParentFailure: "cancel" });
  await job.enqueue(db, null, { dependsOn: [2], onParentFailure: "run" });
  await review(2, 1, async () => {
    await reviewAll();
    await queue.cancel(db, 1);
  });
  await reviewAll();
  expect(await statuses(db)).toEqual(["cancelled", "cancelled", "pending"]);
});

test("a look at a child replaces the mark for which a worker of 0.2.0 would pass it over", async () => {
  const { db, job, review } = await openReviews();
  await job.enqueue(db);
  await job.enqueue(db, null, { dependsOn: [1] });
  await db.update(jobs).set({ toReview: "parents" }).where(eq(jobs.id, 2));
  let afterLook: number | undefined;
  await review(2, 2, async () => {
    afterLook = await db.$count(jobs, eq(jobs.toReview, "parents"));
  });
  expect(afterLook).toBe(0);
});
