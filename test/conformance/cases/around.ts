import { expect, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((_setup, open) => {
  test("onFailed enqueues a job with the payload and the link", async () => {
    const { db, queue, worker, library, schema } = await open();
    const cleanUp = queue.define<number>("clean-up");
    const job = queue.define<number>("doomed", {
      onFailed: cleanUp,
      link: (orderId) => ({ orderId }),
    });
    await db.insert(schema.orders).values({ id: 7 });
    const { id } = await job.enqueue(db, 7);
    const seen = [];
    await worker()
      .handle(job, () => Promise.reject(new library.PermanentError("Never")))
      .handle(cleanUp, async ({ payload, link, parents }) => {
        seen.push(payload, link.orderId, await parents());
      })
      .drain();
    expect(seen).toMatchObject([7, 7, [{ id, status: "failed", error: { message: "Never" } }]]);
  });

  test("onParentFailure has a child wait, run or be cancelled", async () => {
    const { db, queue, worker, rows } = await open();
    const [parent, child] = [queue.define("parent", { maxAttempts: 1 }), queue.define("child")];
    const { id } = await parent.enqueue(db);
    for (const onParentFailure of ["wait", "run", "cancel"] as const)
      await child.enqueue(db, null, { dependsOn: [id], onParentFailure });
    await worker()
      .handle(parent, () => Promise.reject(new Error("Never")))
      .handle(child, () => {})
      .drain();
    const statuses = (await rows()).map(({ status }) => status);
    expect(statuses).toEqual(["failed", "waiting", "completed", "cancelled"]);
  });

  test("middleware wraps a handler, and has the context and the link", async () => {
    const { db, library, schema } = await open();
    const queue = library.createQueue(schema, { context: () => "123" });
    const job = queue.define("wrapped", { link: (orderId) => ({ orderId }) });
    await db.insert(schema.orders).values({ id: 7 });
    await job.enqueue(db, 7);
    const seen = [];
    await queue
      .worker(db)
      .use(async ({ context, link }, next) => {
        seen.push(context, link.orderId);
        await next();
        seen.push("after");
      })
      .handle(job, () => void seen.push("handler"))
      .drain();
    expect(seen).toEqual(["123", 7, "handler", "after"]);
  });
}) satisfies Cases;
