// Moments that are too short for a random interruption to hit in every run.
import { and, eq } from "drizzle-orm";
import { expect, test } from "vitest";
import { z } from "zod";
import { jobSteps, jobs } from "../../../examples/shop/schema.js";
import { openShop } from "../../support/shop.js";

test("a branch wins if its message was stored just before its worker died", async () => {
  const { db, queue, worker } = await openShop();
  const paid = queue.message("paid", z.number());
  const go = queue.message("go", z.number());
  const order = queue.define("order");
  const winners: string[] = [];
  const working = worker().handle(order, async (job) => {
    const { winner } = await job.race("payment", {
      read: () => (winners.length === 0 ? new Promise(() => {}) : "ends at once in the replay"),
      paid: (job) => job.receive("paid", paid),
    });
    winners.push(winner);
    await job.receive("go", go);
  });
  const { id } = await order.enqueue(db);
  await paid.send(db, eq(jobs.id, id), 1);
  await working.drain();

  // This is the log as it was between the write that took the message and the one that stored the winner.
  const stepNamed = (name: string) => and(eq(jobSteps.jobId, id), eq(jobSteps.name, name));
  await db.delete(jobSteps).where(stepNamed("go"));
  await db
    .update(jobSteps)
    .set({ status: "open", value: null, outcomeOrder: null, finishedAt: null, details: {} })
    .where(stepNamed("payment"));
  await go.send(db, eq(jobs.id, id), 1);
  await working.drain();

  expect(winners).toEqual(["paid", "paid"]);
});
