import { createAdmin } from "drizzle-jobs/admin";
import { expectTypeOf } from "vitest";
import { db } from "../../examples/shop/db.js";
import { queue } from "../../examples/shop/jobs.js";

const admin = createAdmin(queue, db);

const { jobs } = await admin.list({ link: { orderId: 42 }, status: ["failed", "cancelled"] });
expectTypeOf(jobs.map((job) => job.linkText.orderId)).toEqualTypeOf<(string | null)[]>();

// @ts-expect-error: the column holds numbers
admin.list({ link: { orderId: "42" } });
// @ts-expect-error: there is no such column
admin.retry({ link: { order: 42 } });
// @ts-expect-error: a change has to say which jobs
admin.delete(undefined);

expectTypeOf(await queue.retry(db, 1, { from: "charge" })).toBeNumber();
expectTypeOf(await admin.retry(1, { from: "charge", onProgress() {} })).toBeNumber();
expectTypeOf((await admin.plan("retry", 1, { from: "charge" })).left.noStep).toEqualTypeOf<
  number | undefined
>();
// @ts-expect-error: a step goes by its name
queue.retry(db, 1, { from: true });
// @ts-expect-error: only a retry starts from a step
admin.plan("cancel", 1, { from: "charge" });
// @ts-expect-error: only a retry starts from a step
admin.cancel(1, { from: "charge" });
