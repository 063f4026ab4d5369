import { unchecked } from "drizzle-jobs";
import { testQueue } from "drizzle-jobs/testing";
import { expect, test } from "vitest";
import { openShop } from "../support/shop.js";

test("an unchecked schema keeps a result", async () => {
  const { db, queue } = await openShop();
  const job = queue.define("job", {
    payload: unchecked<{ n: number }>(),
    result: unchecked<number[]>(),
  });
  const { result } = await testQueue(queue, db).run(job, ({ payload }) => [payload.n], { n: 2 });
  expect(result).toEqual([2]);
});
