// The two ways to commit a job with its data that need no interactive transaction.
import { expect, test } from "vitest";
import type { Cases } from "../suite.js";

export default ((setup, open) => {
  test("enqueueFrom over a CTE that inserts stores rows and jobs, or neither", async () => {
    const { db, queue, orm, schema, rows } = await open();
    const job = queue.define("receipt");
    const place = (ids: number[], offset = 0) => {
      const inserting = db.insert(schema.orders).values(ids.map((id) => ({ id })));
      const added = db.$with("added").as(inserting.returning());
      const link = { orderId: orm.sql`${added.id} + ${offset}::int` };
      const payload = { orderId: added.id };
      return job.enqueueFrom(db, db.with(added).select({ payload, link }).from(added));
    };

    expect(await place([1, 2])).toBe(2);
    await expect(place([3], 100)).rejects.toMatchObject({ cause: { code: "23503" } });
    expect(await rows(schema.orders)).toMatchObject([{ id: 1 }, { id: 2 }]);
    expect(await rows()).toMatchObject(
      [1, 2].map((orderId) => ({ orderId, payload: { orderId } })),
    );
  });

  if (!setup.batch) return;

  test("a statement commits with its batch, and rolls back with it", async () => {
    const { db, queue, schema, rows } = await open();
    const job = queue.define<number>("receipt", { link: (orderId) => ({ orderId }) });
    const order = (id: number) => db.insert(schema.orders).values({ id });
    const receipt = (id: number) => job.statement(db, id, { uniqueKey: id });

    const [, first, twin] = await db.batch([order(1), receipt(1), receipt(1)]);
    await expect(db.batch([order(2), receipt(2), order(1)])).rejects.toThrow("duplicate key");

    expect(await rows(schema.orders)).toMatchObject([{ id: 1 }]);
    const stored = await rows();
    expect(stored).toMatchObject([{ payload: 1, orderId: 1 }]);
    expect([...first.rows, ...twin.rows]).toMatchObject([
      { id: stored[0].id, duplicate: false },
      { id: stored[0].id, duplicate: true },
    ]);
  });
}) satisfies Cases;
