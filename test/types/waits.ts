import type { Received } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { eq } from "drizzle-orm";
import { expectTypeOf } from "vitest";
import { z } from "zod";
import { db } from "../../examples/shop/db.js";
import { queue } from "../../examples/shop/jobs.js";
import { jobs } from "../../examples/shop/schema.js";

const approved = queue.message("approved", z.object({ by: z.string(), at: z.coerce.date<Date>() }));
const refused = queue.message("refused", z.string());
const poked = queue.message("poked");
const flow = queue.define("flow");
type Approval = { by: string; at: Date };

expectTypeOf(await refused.send(db, eq(jobs.orderId, 1), "No")).toEqualTypeOf<number>();
await db.transaction((tx) => approved.send(tx, 1, { by: "Ada", at: new Date() }));
await poked.send(db, 1);
// @ts-expect-error: the data is missing
await refused.send(db, 1);
// @ts-expect-error: the data is of another type
await refused.send(db, 1, 5);
// @ts-expect-error: a name is no condition
await refused.send(db, "flow", "No");
expectTypeOf<Received<typeof refused>>().toEqualTypeOf<{ name: "refused"; data: string }>();

queue.worker(db).handle(flow, async (job) => {
  expectTypeOf(await job.sleep("a", "1h")).toEqualTypeOf<void>();
  await job.sleep(1, new Date());
  // @ts-expect-error: the name is missing
  await job.sleep("1h");

  expectTypeOf((await job.receive("b", approved)).data).toEqualTypeOf<Approval>();
  expectTypeOf(await job.receive("c", refused, { timeout: "1h" })).toEqualTypeOf<
    Received<typeof refused> | undefined
  >();
  const perhaps: { timeout?: number } = {};
  // @ts-expect-error: it may have timed out
  (await job.receive("d", refused, perhaps)).data;

  const either = await job.receive("e", [approved, refused, poked]);
  expectTypeOf(either.name).toEqualTypeOf<"approved" | "refused" | "poked">();
  if (either.name === "approved") expectTypeOf(either.data).toEqualTypeOf<Approval>();
  if (either.name === "refused") expectTypeOf(either.data).toEqualTypeOf<string>();
  // @ts-expect-error: a name is no message
  await job.receive("f", "approved");
  // @ts-expect-error: nor is a definition
  await job.receive("g", flow);
});

queue.worker(db).handleBatch(flow, async (batch) => {
  // @ts-expect-error: a job in a batch cannot wait
  await batch.jobs[0]?.sleep("a", "1h");
});

const { status } = await testQueue(queue, db).run(flow, (job) => job.sleep("a", "1h"));
expectTypeOf<"parked">().toExtend<typeof status>();

queue.worker(db).handle(queue.define("racer", { version: 2 }), async (job) => {
  const first = await job.race("first", {
    approved: (job) => job.receive("a", approved),
    late: (job) => job.sleep("b", "1d"),
  });
  expectTypeOf(first.winner).toEqualTypeOf<"approved" | "late">();
  // The winner is a step, so its value is as JSON has it.
  if (first.winner === "approved") expectTypeOf(first.value.data.at).toEqualTypeOf<string>();
  else expectTypeOf(first.value).toEqualTypeOf<void>();
  // @ts-expect-error: a branch is a function, and no promise
  await job.race("second", { late: job.sleep("c", "1d") });
});

const turns = queue.define("turns", {
  payload: z.object({ turn: z.number().default(0) }),
  result: z.string(),
});
queue.worker(db).handle(turns, async (job) => {
  expectTypeOf(job.createdAt).toEqualTypeOf<Date>();
  expectTypeOf(
    await job.step("a", ({ attempt }) => attempt, { maxAttempts: 2 }),
  ).toEqualTypeOf<number>();
  await job.step("b", (tx, { signal }) => tx.$count(jobs).then(() => signal.aborted), {
    transaction: true,
    timeout: "1s",
  });
  // @ts-expect-error: with no such option, the function gets no argument
  await job.step("c", ({ attempt }) => attempt);
  const dates = async function* () {
    yield new Date();
  };
  expectTypeOf(await job.stream("d", dates)).toEqualTypeOf<string[]>();
  // @ts-expect-error: an array is no async iterable
  await job.stream("e", () => [1]);
  const counted = queue.message("counted", z.object({ n: z.string().transform(Number) }));
  await job.receive("as sent", counted, { match: { n: "1" } });
  // @ts-expect-error: a match is compared with what was sent, and this would never fit
  await job.receive("as read", counted, { match: { n: 1 } });
  await job.receive("f", approved, { match: { by: "Ada" } });
  // @ts-expect-error: the data has no such key
  await job.receive("g", approved, { match: { who: "Ada" } });
  // @ts-expect-error: the payload is of another type
  await job.restart({ turn: "next" });
  return job.restart({});
});

await refused.sendOrEnqueue(db, { job: turns, payload: {}, uniqueKey: 1, delay: "1m" }, "No");
await poked.sendOrEnqueue(db, { job: flow, uniqueKey: 1 });
// @ts-expect-error: the payload is of another type
await refused.sendOrEnqueue(db, { job: turns, payload: { turn: "1" }, uniqueKey: 1 }, "No");
// @ts-expect-error: the key is missing
await refused.sendOrEnqueue(db, { job: turns, payload: {} }, "No");

for await (const event of turns.watch<{ at: Date }>(db, 1, { after: null })) {
  if (event.type === "chunk") expectTypeOf(event.value).toEqualTypeOf<{ at: string }>();
  if (event.type === "status" && event.status === "completed")
    expectTypeOf(event.result).toEqualTypeOf<string>();
}
expectTypeOf((await queue.worker(db).drain({ for: "1m" })).nextDueAt).toEqualTypeOf<
  Date | undefined
>();
