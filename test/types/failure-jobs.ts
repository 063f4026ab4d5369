import type { ErrorRecord, JobStatus } from "drizzle-jobs";
import { expectTypeOf } from "vitest";
import { z } from "zod";
import { db } from "../../examples/shop/db.js";
import { queue } from "../../examples/shop/jobs.js";
import { orders } from "../../examples/shop/schema.js";

const order = z.object({ orderId: z.number() });
const undo = queue.define("undo", { payload: order });
const anything = queue.define("anything");

// A failure job has to take whatever the failed job's enqueue takes.
const ship = queue.define("ship", { payload: order, result: z.string(), onFailed: undo });
queue.define("wider", { payload: order.extend({ note: z.string() }), onFailed: undo });
queue.define("to anything", { payload: order, onFailed: anything, maxLostWorkers: 1 });
queue.define<{ orderId: number }>("by type", { onFailed: undo });
queue.define("transformed", { payload: order.transform(({ orderId }) => orderId), onFailed: undo });
// @ts-expect-error another payload
queue.define("a", { payload: z.object({ userId: z.number() }), onFailed: undo });
// @ts-expect-error a field that may be missing
queue.define("b", { payload: order.partial(), onFailed: undo });
// @ts-expect-error a payload that may be missing
queue.define("c", { payload: order.optional(), onFailed: undo });
// @ts-expect-error another payload, by a type alone
queue.define<{ orderId: string }>("d", { onFailed: undo });
// @ts-expect-error any payload at all
queue.define("e", { onFailed: undo });
// @ts-expect-error the schema's input is what is stored
queue.define("f", { payload: z.number().transform((orderId) => ({ orderId })), onFailed: undo });
// @ts-expect-error a name is not a definition
queue.define("g", { payload: order, onFailed: "undo" });
// @ts-expect-error nor is a function
queue.define("h", { payload: order, onFailed: () => {} });

// The same holds for the job that follows a cancel.
queue.define("stoppable", { payload: order, onFailed: undo, onCancelled: anything });
queue.define<{ orderId: number }>("stoppable by type", { onCancelled: undo });
// @ts-expect-error another payload
queue.define("i", { payload: z.object({ userId: z.number() }), onCancelled: undo });
// @ts-expect-error a function is not a definition
queue.define("j", { payload: order, onCancelled: () => {} });

// It changes nothing about the failed job's own types.
expectTypeOf(await ship.waitFor(db, 1)).toBeString();
queue.worker(db).handle(undo, async (job) => {
  for (const failed of await job.parents(ship)) {
    expectTypeOf(failed.status).toEqualTypeOf<JobStatus>();
    expectTypeOf(failed.error).toEqualTypeOf<ErrorRecord | undefined>();
  }
});

anything.enqueue(db, null, { dependsOn: [1], onParentFailure: "cancel" });
anything.enqueueMany(db, [1], (id) => ({ dependsOn: [Number(id)], onParentFailure: "run" }));
// @ts-expect-error not a policy
anything.enqueue(db, null, { dependsOn: [1], onParentFailure: "fail" });
const rows = db.select({ payload: orders.id }).from(orders);
// @ts-expect-error enqueueFrom has no parents
anything.enqueueFrom(db, rows, { onParentFailure: "run" });
