// What depends on finding the SQLSTATE in a driver's error.
import { expect, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((_setup, open) => {
  test("a handler's failed query is stored with its SQLSTATE, and without the value", async () => {
    const { db, queue, worker, orm, schema, rows } = await open();
    const job = queue.define("careless", { maxAttempts: 1 });
    await job.enqueue(db, "a secret");
    await worker()
      .handle(job, async ({ payload }) => {
        await db.execute(orm.sql`select ${payload}::text::int`);
      })
      .drain();

    const [{ error }] = await rows(schema.jobAttempts);
    expect(error.cause ?? error).toMatchObject({ code: "22P02" });
    expect(JSON.stringify(error)).not.toContain("a secret");
  });

  test("a schedule whose link is refused does not stop the others", async () => {
    const { db, queue, worker, schema, errors } = await open();
    const job = queue.define<number>("report", { link: (orderId) => ({ orderId }) });
    await db.insert(schema.orders).values([{ id: 1 }, { id: 3 }]);
    for (const id of [1, 2, 3]) await job.schedule(db, `${id}`, { cron: "@yearly", payload: id });
    const lastTick = new Date(Date.UTC(new Date().getUTCFullYear(), 0));
    await db.update(schema.jobSchedules).set({ nextTickAt: lastTick });

    const ran = [];
    await worker()
      .handle(job, ({ payload }) => void ran.push(payload))
      .drain();
    expect(ran.sort()).toEqual([1, 3]);
    expect(errors.splice(0)).toHaveLength(1);
  });
}) satisfies Cases;
